"""Checks JSON against a schema, and repairs it where the schema leaves no doubt."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from msgspec import Raw

from tokenweir_policies.core.memo import Memo
from tokenweir_policies.text.exact_json import read_container, write

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_WORD_BREAK = re.compile(r"(?<=[^\W\d])[ _-](?=\w)|(?<=\w)[ _-](?=[^\W\d])")
_MAX_BRANCHES = 200

Node = dict[str, Any]


class Schema:
    def __init__(self, text: bytes) -> None:
        self._root: Any = None
        self._is_valid: Callable[[Any], bool] = lambda value: True
        self._compile(text)

    def _compile(self, text: bytes) -> None:
        """A schema that cannot be used, as when it points elsewhere, allows everything."""
        import jsonschema_rs  # large, and most traffic never needs it

        try:
            root = json.loads(text)
            self._is_valid = jsonschema_rs.validator_for(
                root,
                retriever=_never_fetch,
                validate_formats=False,
                pattern_options=jsonschema_rs.RegexOptions(),  # runs in linear time
            ).is_valid
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError):
            return
        self._root = root

    @property
    def is_usable(self) -> bool:
        return self._root is not None

    @property
    def opening(self) -> str:
        """The bracket that a valid value starts with, if only one can."""
        types = _types(self._branches([self._root]))
        return "{" if types == {"object"} else "[" if types == {"array"} else ""

    def accepts(self, text: str) -> bool:
        try:
            return self._is_valid(json.loads(text))
        except (ValueError, RecursionError):
            return True  # beyond the checker, which says nothing against the reply

    def coerce(self, text: str) -> str | None:
        """`text` if it is valid, else a valid repair of it, else None."""
        if self.accepts(text):
            return text
        if (value := read_container(text)) is None:
            return None
        repaired = write(self._repair(value, [self._root]))
        return repaired if self.accepts(repaired) else None

    def _repair(self, value: Any, schemas: list[Any]) -> Any:
        branches = self._branches(schemas)
        if isinstance(value, dict):
            return self._repair_object(value, branches)
        if isinstance(value, list):
            return [
                self._repair(item, [_item_schema(branch, at) for branch in branches])
                for at, item in enumerate(value)
            ]
        return _repair_scalar(value, branches)

    def _repair_object(self, value: Node, branches: list[Node]) -> Node:
        declared = [branch.get("properties", {}) for branch in branches]
        names = {name for properties in declared for name in properties}
        others = [branch.get("additionalProperties") for branch in branches]
        missing, repaired = list(names.difference(value)), dict[str, Any]()
        for key, member in value.items():
            if key not in names and (meant := _only_match(key, missing)):
                missing.remove(key := meant)
            repaired[key] = self._repair(
                member, [each[key] for each in declared if key in each] or others
            )
        return repaired

    def _branches(self, schemas: list[Any]) -> list[Node]:
        """Every schema that may apply to a value. The final check decides which really do."""
        found: list[Node] = []
        waiting = list(schemas)
        while waiting and len(found) < _MAX_BRANCHES:
            if isinstance(node := waiting.pop(), dict):
                found.append(node)
                waiting += self._referred(node)
        return found

    def _referred(self, node: Node) -> Iterator[Any]:
        for keyword in ("anyOf", "oneOf", "allOf"):
            yield from node.get(keyword, ())
        if (reference := node.get("$ref", "")).startswith("#"):
            target = self._root
            for part in reference.split("/")[1:]:
                name = part.replace("~1", "/").replace("~0", "~")
                target = target.get(name) if isinstance(target, dict) else None
            yield target


_compiled = Memo[bytes, Schema](32 * 2**20, lambda text, _: 30 * len(text) + 2000)


def schema_of(text: bytes) -> Schema:
    return _compiled.get(text) or _compiled.put(text, Schema(text))


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("a schema may refer only to itself")


def _types(branches: list[Node]) -> set[str]:
    kinds = [branch.get("type", []) for branch in branches]
    return {kind for each in kinds for kind in ([each] if isinstance(each, str) else each)}


def _item_schema(branch: Node, at: int) -> Any:
    items = branch.get("items")
    listed = branch.get("prefixItems") or (items if isinstance(items, list) else [])
    return listed[at] if at < len(listed) else items


def _repair_scalar(value: Any, branches: list[Node]) -> Any:
    types = _types(branches)
    choices = [each for branch in branches for each in branch.get("enum", [branch.get("const")])]
    words = [each for each in choices if isinstance(each, str)]
    is_numeric = bool(types & {"number", "integer"}) or any(
        type(c) in (int, float) for c in choices
    )
    if isinstance(value, Raw) and not is_numeric and ("string" in types or words):
        return bytes(value).decode()
    if not isinstance(value, str) or value in words:
        return value
    takes_any_text = any(
        "string" in _types([b]) and not {"enum", "const"} & b.keys() for b in branches
    )
    if takes_any_text:
        return value
    if is_numeric and _NUMBER.fullmatch(value):
        return Raw(value)
    return _only_match(value, words) or value


def _only_match(given: str, known: list[str]) -> str | None:
    """`order_id` for `orderId`, if nothing else has so similar a name."""

    def folded(word: str) -> str:
        return _WORD_BREAK.sub("", word).casefold()

    matches = {word for word in known if folded(word) == folded(given)}
    return matches.pop() if len(matches) == 1 else None
