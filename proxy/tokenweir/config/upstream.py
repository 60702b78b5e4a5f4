"""Settings for one vendor."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tokenweir.config.fields import BaseUrl, Secret
from tokenweir.vendors.profiles import VENDORS
from tokenweir_policies.core.costs import CacheMode
from tokenweir_policies.core.settings import Settings

Seconds = Annotated[float, Field(gt=0, le=86_400)]


def _check_vendor(name: str) -> str:
    if name not in VENDORS:
        raise ValueError(f"name one of: {', '.join(VENDORS)}")
    return name


class Timeouts(Settings):
    connect_seconds: Seconds = 10
    """The timeout for opening a connection."""
    first_byte_seconds: Seconds = 1800
    """The timeout until the reply begins. A model that thinks can be silent for many minutes."""
    idle_seconds: Seconds = 600
    """The timeout between two chunks of a stream."""
    total_seconds: Seconds = 3600
    """The timeout for a whole call."""


class Failover(Settings):
    upstream: str | None = None
    """The upstream to fail over to. By default, the same upstream."""
    model: str | None = None
    """The model to fail over to. By default, the requested model."""


class UpstreamSettings(Settings):
    base_url: BaseUrl
    """The vendor's base URL, as its own SDK would take it."""
    kind: Literal["openai", "azure", "anthropic"] | None = None
    """The upstream's API. By default, that of its vendor."""
    vendor: Annotated[str, AfterValidator(_check_vendor)] | None = None
    """The vendor profile to use, if the base URL does not identify the vendor."""
    api_version: str | None = None
    """Azure's API version. By default the client's. With neither, calls go to `/openai/v1`."""
    api_key: Secret | None = None
    """The vendor's key. Without one, each caller's own key is forwarded."""
    models: list[str] = ["*"]  # noqa: RUF012
    """Requested models that go here. An exact name wins, then the longest pattern. An
    upstream that is only a failover has `[]`."""
    discount: float = Field(default=0, ge=0, lt=1, allow_inf_nan=False)
    """The share that this vendor takes off every price: at 0.15 you pay 85%. It applies to the
    bundled table, `prices`, `fallback_price` and fees per call, and not to a cost that the vendor
    reports."""
    cheap_model: str | None = None
    """Answers chit-chat and writes summaries. Without one, the request's own model does both."""
    prompt_cache: CacheMode | None = None
    """How the vendor caches prompts. By default, what is known of the vendor and model."""
    cache_min_tokens: int | None = Field(default=None, ge=0)
    """The shortest prefix that the vendor caches. Overrides the vendor profile."""
    cache_lifetime_seconds: float | None = Field(default=None, gt=0)
    """How long the vendor keeps an unused prefix. Overrides the vendor profile."""
    takes_breakpoints: bool | None = None
    """Whether its models take OpenAI's cache breakpoints. Overrides the vendor profile."""
    takes_later_system: bool | None = None
    """Whether its models take a system message at the end of a prompt, and leave it there.
    Overrides the vendor profile."""
    has_flex: bool | None = None
    """Whether its models take `service_tier: flex`. Overrides the vendor profile."""
    cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The request field for the output cap. Overrides the vendor profile."""
    streamed_usage: bool | None = None
    """Whether the vendor accepts `stream_options.include_usage`. Overrides the vendor profile."""
    takes_tools: bool | None = None
    """Whether its models can call a tool that the proxy adds. Without that, `history` does nothing.
    By default, what is known of the vendor and model."""
    usage_fields: dict[Literal["input", "cached", "written", "output", "reasoning"], str] = {}  # noqa: RUF012
    """The dotted path of each count in the vendor's `usage`, if it uses nonstandard names."""
    drop_params: list[str] = Field(default_factory=list)
    """For `kind: anthropic`, parameters to leave out where they would be refused."""
    timeouts: Timeouts = Timeouts()
    """How long to wait for the upstream."""
    retries: int = Field(default=2, ge=0, le=2)
    """Retries after a failed connection or a server error, unless the client retries itself."""
    failover: Failover | None = None
    """Where a conversation goes when this upstream fails or is rate limited."""
    max_concurrent: int | None = Field(default=None, ge=1)
    """The limit on concurrent calls from each worker. Over it, requests get a 503."""
    ca_file: Path | None = None
    """A private certificate authority to trust for this upstream, as a PEM file."""
