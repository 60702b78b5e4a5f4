"""What each vendor's API is known to do, chosen by host and model."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from tokenweir_policies.costs import PromptCache


class Profile(NamedTuple):
    # Assuming a cache that is not there forgoes a saving; overlooking one raises the bill.
    cache: PromptCache = PromptCache("automatic", 1024, 1800)
    cap_field: str = "max_tokens"
    takes_stream_options: bool = True
    reasons: bool = False
    takes_effort: bool = False


CAP_FIELDS = ("max_tokens", "max_completion_tokens")
MARKED_CACHE = PromptCache("markers", 1024, 300)
_OPENAI = Profile(cap_field="max_completion_tokens")


def _marked(min_tokens: int) -> Profile:
    return Profile(MARKED_CACHE._replace(min_tokens=min_tokens))


# Host, model, profile. The first match wins.
_PROFILES = (
    ("api.openai.com", "*", _OPENAI),
    ("*.api.openai.com", "*", _OPENAI),
    ("*.azure.com", "*", _OPENAI),
    ("api.anthropic.com", "*", Profile(PromptCache("none"))),  # its OpenAI-style endpoint
    ("openrouter.ai", "*claude-opus-4[.-][56]*", _marked(4096)),
    ("openrouter.ai", "*claude-haiku-4[.-]5*", _marked(4096)),
    ("openrouter.ai", "*claude*", _marked(1024)),
    ("openrouter.ai", "qwen/*", _marked(1024)),
    ("api.deepseek.com", "*", Profile(PromptCache("automatic", 64, 6 * 3600))),
    ("generativelanguage.googleapis.com", "*2.5*", Profile(PromptCache("automatic", 2048))),
    ("generativelanguage.googleapis.com", "*", Profile(PromptCache("automatic", 4096))),
    ("api.mistral.ai", "*", Profile(takes_stream_options=False)),
    ("*", "gpt-[5-9]*", _OPENAI),
    ("*", "o[1-9]*", _OPENAI),
)


_TAKES_EFFORT = re.compile(r"(?:^|/)(?:gpt-[5-9]|o[1-9])(?!.*chat)")
_REASONS = re.compile(r"(?i)deepseek-(?!chat)|gemini-(?:2\.5|[3-9])|qwen3|qwq|think|gpt-oss")


def profile_for(host: str, model: str) -> Profile:
    matches = (
        profile
        for host_pattern, model_pattern, profile in _PROFILES
        if fnmatchcase(host, host_pattern) and fnmatchcase(model.lower(), model_pattern)
    )
    profile = next(matches, Profile())
    takes_effort = bool(_TAKES_EFFORT.search(model))
    reasons = takes_effort or bool(_REASONS.search(model))
    return profile._replace(reasons=reasons, takes_effort=takes_effort)
