"""Reads a file of people's names, as an editor or a spreadsheet saves it."""

import codecs
from pathlib import Path

from tokenweir.config.people import check_person_name


def read_names(path: Path) -> list[str]:
    """One name a line, each once. Raises `ValueError` with the file, line and remedy."""
    try:
        content = path.read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    names = []
    # Files that were joined have a byte order mark in the middle too.
    for number, line in enumerate(text.replace("\ufeff", "").splitlines(), 1):
        name = line.strip()
        if len(name) > 1 and name[0] == name[-1] == '"':  # a spreadsheet quotes a name with a comma
            name = name[1:-1].replace('""', '"').strip()
        try:
            names += [check_person_name(name)] if name else []
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    if not names:
        raise ValueError(f"{path} holds no name; write one on each line")
    return list(dict.fromkeys(names))
