"""Settings for one vendor."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tokenweir.config.fields import BaseUrl, Secret
from tokenweir.vendors.profiles import VENDORS
from tokenweir_policies.core.costs import CacheMode
from tokenweir_policies.core.policy import Settings

Seconds = Annotated[float, Field(gt=0, le=86_400)]


def _check_vendor(name: str) -> str:
    if name not in VENDORS:
        raise ValueError(f"name one of: {', '.join(VENDORS)}")
    return name


class Timeouts(Settings):
    connect_seconds: Seconds = 10
    """To open a connection."""
    first_byte_seconds: Seconds = 1800
    """Until the reply begins. A model that thinks can be silent for many minutes."""
    idle_seconds: Seconds = 600
    """Between two pieces of a stream."""
    total_seconds: Seconds = 3600
    """For a whole call."""


class Failover(Settings):
    upstream: str | None = None
    """By default, the same one."""
    model: str | None = None
    """By default, the one requested."""


class UpstreamSettings(Settings):
    base_url: BaseUrl
    """The vendor's base URL, as its own SDK would take it."""
    kind: Literal["openai", "azure", "anthropic"] | None = None
    """The API that it speaks. By default, that of its vendor."""
    vendor: Annotated[str, AfterValidator(_check_vendor)] | None = None
    """Whose profile applies, where the base URL does not show it."""
    api_version: str | None = None
    """For Azure's deployment paths. By default the client's, else its `/openai/v1` is used."""
    api_key: Secret | None = None
    """The vendor's key. Without one, each caller's own key is forwarded."""
    models: list[str] = ["*"]  # noqa: RUF012
    """Requested models that go here. An exact name wins, then the longest pattern. An
    upstream that is only a failover has `[]`."""
    cheap_model: str | None = None
    """Takes chit-chat and writes summaries. Without one, the request's own model does both."""
    prompt_cache: CacheMode | None = None
    """How the vendor caches prompts. By default, what is known of the vendor and model."""
    cache_min_tokens: int | None = Field(default=None, ge=0)
    """The shortest prefix that the vendor caches, if not the known one."""
    cache_lifetime_seconds: float | None = Field(default=None, gt=0)
    """How long the vendor keeps an unused prefix, if not the known time."""
    cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The name of the output cap, if not the known one."""
    streamed_usage: bool | None = None
    """Whether it takes `stream_options.include_usage`, if not as known."""
    usage_fields: dict[Literal["input", "cached", "written", "output", "reasoning"], str] = {}  # noqa: RUF012
    """Where its `usage` holds a count, as a dotted path, if under no known name."""
    drop_params: list[str] = Field(default_factory=list)
    """For `kind: anthropic`, parameters to leave out where they would be refused."""
    timeouts: Timeouts = Timeouts()
    """How long to wait for it."""
    retries: int = Field(default=2, ge=0, le=2)
    """Further tries after a failed connection or a 5xx, for a client that makes none itself."""
    failover: Failover | None = None
    """Where a conversation goes when this upstream fails or is rate limited."""
    max_concurrent: int | None = Field(default=None, ge=1)
    """Calls at once, from each worker. Past it, a request is refused with 503."""
    ca_file: Path | None = None
    """A private certificate authority to trust for this upstream, as a PEM file."""
