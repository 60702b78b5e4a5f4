"""Finding the parts of a text that must be copied exactly, in English and Chinese."""

import re
import threading

import regex
import Stemmer

CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"

_RUN = re.compile(r"https?://[!#-&(-;=?-Z_a-z~]+|[A-Za-z0-9_#~./][A-Za-z0-9_./@#:+~-]*")
_JOINED = re.compile(r"[\d_/@]|[A-Za-z]\.[A-Za-z]{1,4}$")
_CODE_NAME = re.compile(r"[A-Z]{5,8}")
_ESCAPED_SPACE = re.compile(r"(?<!\\)\\++[nrt]")
_WORD_CHARS = re.compile(r"[A-Za-z0-9_./@#:+~-]*")
_MIN_IDENTIFIER_CHARS = 4
_MAX_IDENTIFIER_CHARS = 300

FENCED_CODE = r"(?s:```.*?(?:```|\Z)|(?m:^)~~~.*?(?:~~~|\Z))"

PATTERN_SECONDS = 0.02
"""How long an operator's regular expression may run on a caller's text."""

_local = threading.local()  # a stemmer is not safe to share


def check_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"this is not a regular expression ({error}); correct it") from None
    return pattern


def identifiers(text: str) -> list[str]:
    """Order numbers, codes, dates, paths, addresses and names in code, each once, in order."""
    found: dict[str, None] = {}
    for run in dict.fromkeys(_RUN.findall(_ESCAPED_SPACE.sub(" ", text))):
        word = run.rstrip(".,;:)?#+~-")
        if _MIN_IDENTIFIER_CHARS <= len(word) <= _MAX_IDENTIFIER_CHARS and (
            _JOINED.search(word) or _CODE_NAME.fullmatch(word)
        ):
            found[word] = None
    return list(found)


def occurs_in(identifier: str, lowered_text: str) -> bool:
    """Matches whole numbers only: `A1042` does not occur in `A10429`."""
    word = re.escape(identifier.lower().lstrip("#~"))
    return re.search(rf"{word}(?!\d)(?<!\d{word})", lowered_text) is not None


def find_span(text: str, after: str, before: str) -> slice | None:
    """The position of the user's words in a template. The words may contain the closing text."""
    start = text.find(after)
    end = text.rfind(before) if before else len(text)
    return slice(start + len(after), end) if start >= 0 and start + len(after) <= end else None


def stems(words: list[str]) -> list[str]:
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english")
    stemmed: list[str] = _local.stemmer.stemWords(words)
    return stemmed


def word_start(text: str, index: int) -> int:
    """Moves a cut left, so that it does not split a word or an identifier."""
    window = text[max(0, index - _MAX_IDENTIFIER_CHARS) : index + 1][::-1]
    run = _WORD_CHARS.match(window)
    length = run.end() if run else 0
    return index if length > _MAX_IDENTIFIER_CHARS else index - max(0, length - 1)


def word_end(text: str, index: int) -> int:
    """Moves a cut right, so that it does not split a word or an identifier."""
    run = _WORD_CHARS.match(text, max(0, index - 1), index + _MAX_IDENTIFIER_CHARS)
    return max(index, run.end()) if run and len(run[0]) <= _MAX_IDENTIFIER_CHARS else index


def clip(text: str, limit: int) -> str:
    """Keeps the head and the tail of a text, about `limit` characters in all."""
    if len(text) <= limit:
        return text
    head, tail = word_start(text, limit * 2 // 3), word_end(text, len(text) - limit // 3)
    return f"{text[:head]} […] {text[tail:]}"
