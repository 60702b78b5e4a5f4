"""Settings that limit an app."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated

from pydantic import Field, PlainValidator

from tokenweir.config.upstream import Seconds
from tokenweir_policies.core.settings import Settings
from tokenweir_policies.text.user_message import LocalizedText


def _read_network(given: object) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(given), strict=False)
    except ValueError:
        raise ValueError("write an address or a range, such as 10.0.0.0/8") from None


Network = Annotated[
    IPv4Network | IPv6Network, PlainValidator(_read_network, json_schema_input_type=str)
]


class LimitSettings(Settings):
    requests_per_minute: int | None = Field(default=None, ge=1)
    """Requests over this rate get a 429 with `Retry-After`."""
    tokens_per_minute: int | None = Field(default=None, ge=1)
    """Counts the vendor's input and output tokens. Over it, a 429 with `Retry-After`."""
    max_input_tokens: int | None = Field(default=None, ge=1)
    """The largest prompt, as the app sends it. A larger one gets a 413."""


class Deadline(Settings):
    seconds: Seconds
    """The time allowed for a whole reply, or for the start of a stream."""
    fallback: LocalizedText | None = None
    """The reply to give when the deadline passes. Without one, the client gets a 504."""
