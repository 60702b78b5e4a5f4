"""A JSON schema, in the subset that a model's structured output enforces."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tokenweir.apis.raw_json import encode
from tokenweir.vendors.profiles import MessagesRules

_DEFINITIONS = ("$defs", "definitions")
_MAY_JOIN_ANY_OF = ("anyOf", "title", "description", "default", *_DEFINITIONS)
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


class _NotEnforceableError(Exception):
    pass


def strict_schema(schema: dict[str, Any], rules: MessagesRules) -> dict[str, Any] | None:
    """Refused constraints move to descriptions. None if the structure itself is refused."""
    try:
        TopologicalSorter(_reference_graph(schema)).prepare()
        return dict(_strict(schema, rules)) if rules.takes_schema else None
    except (CycleError, _NotEnforceableError):
        return None


def _strict(schema: Any, rules: MessagesRules) -> Any:
    if isinstance(schema, list):
        return [_strict(each, rules) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {"anyOf" if key == "oneOf" else key: schema[key] for key in schema if key != "$schema"}
    strict: dict[str, Any] = {}
    moved: list[str] = []
    for key, value in schema.items():
        if _is_refused(key, schema, rules):
            moved.append(f"{key} {value if isinstance(value, str) else encode(value).decode()}")
        elif key in ("properties", *_DEFINITIONS):
            strict[key] = {name: _strict(inner, rules) for name, inner in value.items()}
        else:
            strict[key] = _strict(value, rules) if key in ("items", "anyOf", "allOf") else value
    if "enum" in strict and isinstance(strict.get("type"), list):
        strict["anyOf"] = _enum_by_type(strict.pop("enum"), strict.pop("type"))
    others = strict.get("additionalProperties")
    if others and isinstance(others, dict):
        raise _NotEnforceableError  # the schema describes keys that closing it would forbid
    if strict.get("properties") or others is False or ("properties" in strict and not others):
        strict["additionalProperties"] = False
    elif strict.get("type") == "object" or others is not None:
        raise _NotEnforceableError  # closing an object of arbitrary keys would leave it empty
    if moved:
        strict["description"] = f"{schema.get('description', '')} ({', '.join(moved)})".lstrip()
    return strict


def _enum_by_type(values: list[Any], kinds: list[str]) -> list[dict[str, Any]]:
    """An enum may stand only beside a single type."""
    branches = [
        {"type": kind} if kind == "null" else {"type": kind, "enum": of_kind}
        for kind in kinds
        if (of_kind := [each for each in values if type(each) in _SCALARS.get(kind, ())])
    ]
    if not branches:
        raise _NotEnforceableError
    return branches


def _is_refused(key: str, schema: dict[str, Any], rules: MessagesRules) -> bool:
    value = schema[key]
    if "anyOf" in schema:  # it may stand only beside annotations
        if "properties" not in schema:
            return key not in _MAY_JOIN_ANY_OF
        if key == "anyOf":
            return True
    if key == "pattern":
        return bool(re.search(rules.refused_in_patterns, value))
    if key == "format":
        return value not in rules.string_formats
    if key in ("enum", "const"):
        return any(isinstance(each, dict | list) for each in (value if key == "enum" else [value]))
    return key in rules.refused_keywords


def _reference_graph(schema: dict[str, Any]) -> dict[str, set[str]]:
    graph = {"#": set(_references({k: schema[k] for k in schema if k not in _DEFINITIONS}))}
    for holder in _DEFINITIONS:
        for name, definition in schema.get(holder, {}).items():
            graph[f"#/{holder}/{name}"] = set(_references(definition))
    return graph


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(reference := value.get("$ref"), str):
            yield reference
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _references(each)
