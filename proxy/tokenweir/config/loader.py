"""Reads config.yaml. Every mistake is reported with its file, line, key and remedy."""

import difflib
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from tokenweir.config.fields import Location, SettingError
from tokenweir.config.model import Config
from tokenweir.config.redaction import HIDDEN, shown_key, shown_syntax_error, shown_value

OPENAI = {"base_url": "https://api.openai.com/v1", "cheap_model": "gpt-6-luna"}

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
_MAX_VALUES = 1_000_000

Mistake = tuple[Location, str]


class _HiddenKey(str):
    """Finds its line, and is not printed."""


class ConfigError(Exception):
    """One line per mistake."""


def load_config(
    path: Path | None, *, upstream: str | None = None, cheap_model: str | None = None
) -> Config:
    """With no `path`, the built-in defaults. `upstream` replaces the file's upstreams."""
    document = _read_yaml(path) if path else {"upstreams": {"openai": OPENAI}}
    expander = _Expander(os.environ)
    try:
        settings = expander.expand(document, ())
    except (RecursionError, OverflowError):
        raise ConfigError(f"{path}: its aliases repeat without end; write the values out") from None
    if upstream:
        settings["upstreams"] = {"upstream": {"base_url": upstream}}
    mistakes = expander.mistakes
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        unset = {location for location, _ in mistakes}
        mistakes += [each for each in map(_explain, error.errors()) if each[0] not in unset]
    folder = (path or Path("_")).parent
    mistakes = mistakes or list(_unusable_ca_files(config, folder))
    if mistakes:
        raise ConfigError("\n".join(_describe(path, document, *each) for each in mistakes))
    upstreams = {
        name: each.model_copy(
            update={
                "cheap_model": cheap_model or each.cheap_model,
                "ca_file": each.ca_file and folder / each.ca_file,
            }
        )
        for name, each in config.upstreams.items()
    }
    data_dir = folder / config.data_dir.expanduser()
    return config.model_copy(update={"data_dir": data_dir, "upstreams": upstreams})


def _unusable_ca_files(config: Config, folder: Path) -> Iterator[Mistake]:
    for name, upstream in config.upstreams.items():
        try:
            if upstream.ca_file:
                ssl.create_default_context(cafile=folder / upstream.ca_file)
        except OSError as error:
            yield ("upstreams", name, "ca_file"), f"{error.strerror}; name a PEM file"


def _read_yaml(path: Path) -> Mapping[str, Any]:
    parser = YAML()
    parser.composer.warn_double_anchors = False  # the warning quotes lines of the file
    try:
        document = parser.load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; check the path given to --config") from None
    except ReaderError as error:
        line = path.read_bytes().count(b"\n", 0, error.position) + 1
        raise ConfigError(
            f"{path}:{line}: this is not plain text; save the file as UTF-8"
        ) from None
    except MarkedYAMLError as error:
        raise ConfigError(_describe_syntax(path, error)) from None
    except Exception as error:  # the parser's own message would quote the value
        problem = f"this is not valid YAML ({type(error).__name__})"
        raise ConfigError(f"{path}: {problem}; quote dates, and values that start with !") from None
    if not isinstance(document, Mapping):
        raise ConfigError(
            f"{path}:1: expected settings such as "
            "`upstreams: {openai: {base_url: https://api.openai.com/v1}}`"
        )
    return document


def _describe_syntax(path: Path, error: MarkedYAMLError) -> str:
    line = (error.problem_mark or error.context_mark).line + 1
    problem = shown_syntax_error(str(error.problem))
    if isinstance(error, DuplicateKeyError):
        # The parser's message for a repeated key quotes its values, which may be secrets.
        key = str(error.problem).partition('"')[2].partition('" with value')[0]
        problem = f'found duplicate key "{shown_key(key)}"'
        remedy = "keep one of the two"
    elif "\\t" in problem:
        remedy = "indent with spaces, not tabs"
    else:
        remedy = "check the indentation here and above, and quote values that hold : # * { or ["
    return f"{path}:{line}: {problem}; {remedy}"


class _Expander:
    """Copies a document into plain values, replacing `${NAME}` and `${NAME:-default}`."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.mistakes: list[Mistake] = []
        self._environment, self._values = environment, 0

    def expand(self, node: Any, location: Location) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise OverflowError
        if isinstance(node, Mapping):
            return {str(key): self.expand(v, (*location, str(key))) for key, v in node.items()}
        if isinstance(node, list):
            return [self.expand(item, (*location, at)) for at, item in enumerate(node)]
        if isinstance(node, str):
            return _VARIABLE.sub(lambda variable: self._value(variable, location), str(node))
        return node

    def _value(self, variable: re.Match[str], location: Location) -> str:
        is_escaped, name, default = variable.groups()
        if is_escaped:
            return variable[0][1:]
        if (value := self._environment.get(name) or default) is None:
            name = name if name.isupper() else shown_value(name)
            remedy = f"export it, or write ${{{name}:-a default}}"
            self.mistakes.append(
                (location, f"the environment variable {name} is not set; {remedy}")
            )
        return value or ""


def _explain(error: ErrorDetails) -> Mistake:
    location = tuple(part for part in error["loc"] if part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return (*location, *cause.location), str(cause)
    match error["type"]:
        case "extra_forbidden":
            return _explain_unknown_key(location, has_value=error["input"] is not None)
        case "missing":
            return location, "this key is required; add it"
        case "model_type" | "dict_type":
            return location, "expected `key: value` lines indented below it"
        case "list_type":
            return location, "expected a list; write [first, second]"
    problem = str(cause or error["msg"]).replace("Input should", "the value should")
    if isinstance(given := error["input"], str):
        problem = problem.replace(repr(given), HIDDEN)
    return location, shown_value(problem)


def _explain_unknown_key(location: Location, *, has_value: bool) -> Mistake:
    key, known = str(location[-1]), list(_keys_at(location[:-1]))
    if (name := key.partition(":")[0]) in known:
        return location, f"unknown key; put a space after `{name}:`"
    close = difflib.get_close_matches(key, known, n=1)
    remedy = f"did you mean `{close[0]}`?" if close else f"use one of: {', '.join(known)}"
    # A secret that has lost its own key is read as a key with no value.
    is_typo = difflib.get_close_matches(key, known, cutoff=0.85)
    is_safe = is_typo or (has_value and re.fullmatch(r"[A-Za-z_-]{1,32}", key))
    return (*location[:-1], key if is_safe else _HiddenKey(key)), f"unknown key; {remedy}"


def _keys_at(location: Location) -> Iterator[str]:
    kind: Any = Config
    for part in location:
        if get_origin(kind) in (dict, list):
            kind = get_args(kind)[-1]
        else:
            kind = kind.model_fields[part].annotation
        if type(None) in get_args(kind):
            kind = get_args(kind)[0]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield from kind.model_fields


def _describe(path: Path | None, document: Any, location: Location, problem: str) -> str:
    where = f"{path}:{_line_of(document, location)}" if path else "command line"
    keys = [HIDDEN if isinstance(key, _HiddenKey) else shown_key(str(key)) for key in location]
    return f"{where}: {'.'.join(keys)}: {problem}"


def _line_of(node: Any, location: Location) -> int:
    """The line of a key, or of the nearest one above it that the file has."""
    line = 0
    for part in location:
        if not isinstance(node, CommentedMap | CommentedSeq):
            break
        places = node.lc.data or {}
        key = next((key for key in places if str(key) == str(part)), None)
        if key is None:
            break
        line, node = places[key][0], node[key]
    return line + 1
