"""Names that callers supply, made safe to store and bounded in number."""

import re

MAX_LABEL_CHARS = 128
OTHER = "(other)"

_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def label(text: str | None) -> str | None:
    return printable(text[:MAX_LABEL_CHARS]) if text else None


def printable(text: str) -> str:
    return text if text.isprintable() else _UNPRINTABLE.sub("?", text)


def some_of(names: list[str], shown: int = 5) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


class BoundedNames:
    """Keeps the first `limit` distinct names, and maps the rest to `OTHER`."""

    def __init__(self, limit: int) -> None:
        self.limit, self._names = limit, set[str]()

    def get(self, name: str, *, may_add: bool = True) -> str:
        if name not in self._names:
            if not may_add or len(self._names) >= self.limit:
                return OTHER
            self._names.add(name)
        return name

    def keep(self, names: set[str]) -> None:
        """Adds names that were accepted elsewhere, even past the limit."""
        self._names |= names
