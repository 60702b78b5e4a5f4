"""Reads a model's profile from `vendors.toml`."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from yarl import URL

from tokenweir_policies.core.costs import CacheMode, CacheRules
from tokenweir_policies.core.traits import DEFAULT_TRAITS, ModelTraits

_KNOWN = tomllib.loads(files(__package__).joinpath("vendors.toml").read_text("utf-8"))
VENDORS = tuple(_KNOWN["hosts"])
USAGE_FIELDS: dict[str, list[str]] = _KNOWN["usage_fields"]
CAP_FIELDS = ("max_tokens", "max_completion_tokens")
_MARKED_CACHE_SECONDS = 300


class MessagesRules(NamedTuple):
    """What a request must observe when it is translated to the Messages API."""

    default_cap: int = 4096
    thinking_types: tuple[str, ...] = ("enabled", "adaptive", "disabled", "between_tools")
    """The accepted values of `thinking.type`."""
    effort_as: Literal["effort", "budget", "nothing"] = "effort"
    binds_thinking: bool = True
    """A thinking block is valid only after the prompt that produced it."""
    takes_schema: bool = True
    refused_keywords: tuple[str, ...] = ()
    refused_in_patterns: str = "(?!)"
    """A regular expression that finds the features which a schema's `pattern` may not use."""
    string_formats: tuple[str, ...] = ()


class Profile(NamedTuple):
    prompt_cache: CacheMode = "none"
    cache_min_tokens: int = 0
    cache_lifetime_seconds: float = 0
    can_skip_cache: bool = False
    takes_breakpoints: bool = False
    longer_cache_lifetime: str = ""
    min_output_tokens: int = 16
    cap_field: str = "max_tokens"
    streamed_usage: bool = True
    always_searches: bool = False
    """Each call is billed a web search, which its usage does not report."""
    unstreamed_fields: Mapping[str, Any] = {}
    """What a chat request must set unless it is streamed."""
    traits: ModelTraits = DEFAULT_TRAITS
    messages: MessagesRules = MessagesRules()

    @property
    def reasons(self) -> bool:
        return self.traits.reasons

    @property
    def cache(self) -> CacheRules:
        return CacheRules(
            self.prompt_cache,
            self.cache_min_tokens,
            self.cache_lifetime_seconds,
            self.can_skip_cache,
            self.takes_breakpoints and self.prompt_cache == "automatic",
            self.longer_cache_lifetime,
            self.min_output_tokens,
        )


TRAIT_NAMES = frozenset(Profile._fields + ModelTraits._fields + MessagesRules._fields)


def vendor_at(url: URL) -> str:
    address = f"{url.host}:{url.port}"
    for vendor, patterns in _KNOWN["hosts"].items():
        if any(fnmatchcase(address, pattern) for pattern in patterns):
            return str(vendor)
    return "unknown"


def kind_at(vendor: str, url: URL) -> str:
    """A vendor that serves several APIs tells them apart by the path."""
    kinds: dict[str, str] = _KNOWN["kinds"].get(vendor, {})
    return next((kind for path, kind in kinds.items() if fnmatchcase(url.path, path)), "openai")


def profile_for(vendor: str, model: str, overrides: Mapping[str, Any]) -> Profile:
    traits: dict[str, Any] = {}
    for rule in _KNOWN["rules"]:
        if vendor in rule.get("vendors", [vendor]) and re.search(
            rule.get("models", ""), model.lower()
        ):
            traits |= rule
    if overrides.get("prompt_cache") == "markers":
        traits["cache_lifetime_seconds"] = _MARKED_CACHE_SECONDS
    traits |= overrides

    def pick(names: tuple[str, ...]) -> dict[str, Any]:
        given = {name: traits[name] for name in names if name in traits}
        return {name: tuple(v) if isinstance(v, list) else v for name, v in given.items()}

    return Profile(
        **pick(Profile._fields),
        traits=ModelTraits(**pick(ModelTraits._fields)),
        messages=MessagesRules(**pick(MessagesRules._fields)),
    )
