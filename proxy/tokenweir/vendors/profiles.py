"""Reads a model's profile from `vendors.toml`."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, NamedTuple

from yarl import URL

from tokenweir_policies.core.costs import CacheMode, CacheRules
from tokenweir_policies.core.traits import ModelTraits

_KNOWN = tomllib.loads(files(__package__).joinpath("vendors.toml").read_text("utf-8"))
VENDORS = tuple(_KNOWN["hosts"])
USAGE_FIELDS: dict[str, list[str]] = _KNOWN["usage_fields"]
CAP_FIELDS = ("max_tokens", "max_completion_tokens")
_MARKED_CACHE_SECONDS = 300


class Profile(NamedTuple):
    prompt_cache: CacheMode = "none"
    cache_min_tokens: int = 0
    cache_lifetime_seconds: float = 0
    can_skip_cache: bool = False
    cap_field: str = "max_tokens"
    streamed_usage: bool = True
    reasons: bool = False
    takes_effort: bool = False
    takes_tools: bool = True

    @property
    def traits(self) -> ModelTraits:
        return ModelTraits(*(getattr(self, name) for name in ModelTraits._fields))

    @property
    def cache(self) -> CacheRules:
        return CacheRules(
            self.prompt_cache,
            self.cache_min_tokens,
            self.cache_lifetime_seconds,
            self.can_skip_cache,
        )


def vendor_at(url: URL) -> str:
    address = f"{url.host}:{url.port}"
    for vendor, patterns in _KNOWN["hosts"].items():
        if any(fnmatchcase(address, pattern) for pattern in patterns):
            return str(vendor)
    return "unknown"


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
    return Profile(**{name: traits[name] for name in Profile._fields if name in traits})
