"""Reads a file of people's names, as an editor or a spreadsheet saves it."""

import codecs
import re
from pathlib import Path

from tokenweir.access.keys import holds_a_key
from tokenweir.config.people import canonical_name, check_person_name

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"[,;]*')
_AFTER_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"[,;]')


def read_names(path: Path) -> list[str]:
    """One name a line, each once. Raises `ValueError` with the file, line and remedy."""
    try:
        content = path.read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 with no byte order mark can pass for UTF-8
        raise ValueError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    names = []
    # Files that were joined have a byte order mark in the middle too.
    for number, line in enumerate(canonical_name(text).splitlines(), 1):
        try:
            if name := _only_cell(line.strip(), is_csv=path.suffix.lower() == ".csv"):
                names.append(read_name(name))
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    if not names:
        raise ValueError(f"{path} holds no name; write one on each line")
    return list(dict.fromkeys(names))


def read_name(given: str) -> str:
    if holds_a_key(given):  # a name is stored, logged and shown in plain text
        raise ValueError("this holds a key; give only the person's name")
    return check_person_name(canonical_name(given).strip())


def _only_cell(line: str, *, is_csv: bool) -> str:
    """Empty for a comment. Outside a CSV file, a comma with no quotes is part of the name."""
    if line.startswith("#"):
        return ""
    if quoted := _QUOTED_CELL.fullmatch(line):  # a spreadsheet quotes a name with a comma
        return quoted[1].replace('""', '"').strip()
    cell = line.rstrip(",;") if is_csv else line
    if _AFTER_QUOTED_CELL.match(line) or (is_csv and re.search("[,;]", cell)):
        raise ValueError(
            "this line has several columns; keep only the names, and quote one that has a comma"
        )
    return cell
