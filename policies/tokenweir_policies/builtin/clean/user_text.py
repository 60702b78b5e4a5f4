"""Tidies what users type. Code, identifiers and punctuation are left alone."""

import re

import msgspec
import regex

from tokenweir_policies.text.identifiers import FENCED_CODE, identifiers, word_end, word_start

_CODE = re.compile(rf"({FENCED_CODE}|`[^`\n]+`)")
_FENCES = re.compile(rf"({FENCED_CODE})")
_PICTURE = r"(?:\p{Emoji_Presentation}|\p{Extended_Pictographic}\uFE0F)"
_DRESSING = r"[\uFE0F\p{Emoji_Modifier}\U000E0020-\U000E007F]*"
_EMOJI = regex.compile(
    rf"(?:{_PICTURE}{_DRESSING}(?:\u200D\p{{Extended_Pictographic}}{_DRESSING})*)+"
)
_KEYCAP = re.compile("\ufe0f?\u20e3")
_INVISIBLE = regex.compile(
    r"[\x00-\x08\x0E-\x1F\x7F\u00AD\u180E\u200B\u200E\u200F\u202A-\u202E\u2060-\u2069\uFEFF"
    r"\U000E0000-\U000E007F]"
    # Joiners are spelling in Persian, in Indic scripts and inside emoji.
    r"|(?<=^|[\p{ASCII}\p{Latin}\p{Han}\p{P}])[\u200C\u200D]+"
)
_SPACES = re.compile("[ \t\u00a0\u3000]+")
_BLANK_LINES = re.compile(r"\n{3,}")
_MAX_IDENTIFIERS_FROM_CUT = 20


class UserTextRules(msgspec.Struct, frozen=True, omit_defaults=True):
    collapse_whitespace: bool = False
    strip_emoji: bool = False
    strip_invisible: bool = False
    max_chars: int | None = None


def tidy(text: str, rules: UserTextRules) -> str:
    pieces = _CODE.split(text)
    for index in range(0, len(pieces), 2):
        pieces[index] = _tidy_prose(pieces[index], rules)
    tidied = "".join(pieces)
    if rules.collapse_whitespace:
        tidied = tidied.rstrip().lstrip("\n") if "\n" in tidied.strip() else tidied.strip()
    if not tidied.strip():
        return text  # a lone 👍 is the whole message
    return _cut(tidied, rules.max_chars) if rules.max_chars else tidied


def _tidy_prose(text: str, rules: UserTextRules) -> str:
    if rules.strip_emoji:
        text = _EMOJI.sub(_gap, _KEYCAP.sub("", text))
    if rules.strip_invisible:
        text = _INVISIBLE.sub("", text)
    if rules.collapse_whitespace:
        first, *others = text.replace("\r\n", "\n").split("\n")
        # An indented line may be code.
        lines = [first if others and first[:1] in " \t" else _SPACES.sub(" ", first)]
        lines += [line if line[:1] in " \t" else _SPACES.sub(" ", line) for line in others]
        lines[:-1] = map(str.rstrip, lines[:-1])
        text = _BLANK_LINES.sub("\n\n", "\n".join(lines))
    return text


def _gap(emoji: regex.Match[str]) -> str:
    """An emoji between two words or numbers leaves a space, so that they do not fuse."""
    start, end = emoji.span()
    sides = emoji.string[max(0, start - 1) : start] + emoji.string[end : end + 1]
    return " " if len(sides) == 2 and sides.isascii() and sides.isalnum() else ""


def _cut(text: str, limit: int) -> str:
    """Cuts the middle out of the prose. Fenced code is not counted, and stays in its place."""
    pieces = _FENCES.split(text)
    prose_chars = sum(map(len, pieces[::2]))
    if prose_chars <= limit:
        return text
    start, end = limit // 2, prose_chars - limit // 2
    for index in range(0, len(pieces), 2):
        piece = pieces[index]
        if start < len(piece) and end > 0:
            pieces[index] = _cut_out(piece, max(0, start), min(len(piece), end))
        start, end = start - len(piece), end - len(piece)
    return "".join(pieces)


def _cut_out(text: str, start: int, end: int) -> str:
    start, end = word_start(text, start), word_end(text, end)
    numbered = [word for word in identifiers(text[start:end]) if not word.isalpha()]
    mentions = ", ".join(numbered[:_MAX_IDENTIFIERS_FROM_CUT])
    gap = f"\n[… {mentions} …]\n" if mentions else "\n[…]\n"
    return text[:start] + gap + text[end:] if len(gap) < end - start else text
