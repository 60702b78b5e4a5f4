"""Writes docs/settings.md from the models: `python -m tokenweir.config.reference`."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from tokenweir.config.model import Config, Policies

_HEAD = """# Settings

Generated from the settings models. [Configuration](configuration.md) explains the file."""


def reference() -> str:
    sections = [*_sections("", Config), *_sections("policies", Policies)]
    return "\n\n".join([_HEAD, *sections]) + "\n"


def _sections(path: str, model: type[BaseModel]) -> Iterator[str]:
    fields = model.model_fields
    if model is not Policies:
        rows = [_row(name, field) for name, field in fields.items() if field.description]
        title = f"`{path}`" if path else "Top level"
        yield "\n".join([f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows])
    for name, field in fields.items():
        inner, suffix = _model_in(field.annotation)
        if inner and inner is not Policies:
            yield from _sections(f"{path}.{name}{suffix}".lstrip("."), inner)


def _model_in(kind: Any) -> tuple[type[BaseModel] | None, str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind, ""
    suffix = {dict: ".NAME", list: "[]"}.get(get_origin(kind), "")
    for argument in get_args(kind):
        inner, rest = _model_in(argument)
        if inner:
            return inner, suffix + rest
    return None, ""


def _row(name: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    if field.is_required():
        shown = "required"
    elif default in (None, {}, []) or isinstance(default, BaseModel):
        shown = ""
    else:
        text = json.dumps(to_jsonable_python(default), ensure_ascii=False)
        shown = "`" + text.strip('"') + "`"
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = [f"`{c}`" for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
    meaning = " ".join(str(field.description).split())
    if choices:
        meaning = f"One of {', '.join(choices)}. {meaning}"
    return f"| `{name}` | {shown} | {meaning} |"


if __name__ == "__main__":
    print(reference(), end="")
