"""Reads the bundled phrase files."""

import functools
from importlib.resources import files

from tokenweir_policies.text.phrases.words import Words, words_of


@functools.cache
def sections_of(name: str) -> dict[str, list[str]]:
    """A file's phrases, by section."""
    sections: dict[str, list[str]] = {}
    for line in files(__package__).joinpath(f"{name}.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            section = sections[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            section += line.split(" | ")
    return sections


@functools.cache
def phrases(name: str) -> list[list[Words]]:
    """The same, as words."""
    return [list(filter(None, map(words_of, texts))) for texts in sections_of(name).values()]
