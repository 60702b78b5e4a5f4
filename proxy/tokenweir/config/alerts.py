"""Settings for alerts and where they go."""

import logging
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field, SecretStr

from tokenweir.config.fields import Money, Secret, WebUrl
from tokenweir_policies.core.settings import Settings

if TYPE_CHECKING:
    from apprise import Apprise


def open_apprise(url: str) -> "Apprise":
    import apprise

    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # its warnings can quote the URL
    return apprise.Apprise(url)


def _check_apprise(url: SecretStr) -> SecretStr:
    if not open_apprise(url.get_secret_value()):
        raise ValueError("write a URL that Apprise knows, such as slack://… or dingtalk://…")
    return url


class WebhookSettings(Settings):
    url: WebUrl
    """The URL that receives each group of alerts as JSON."""
    secret: Secret | None = None
    """The HMAC key that signs each delivery."""


class AlertSettings(Settings):
    request_tokens: int = Field(default=400_000, ge=1)
    """A request billed for more tokens raises a warning. An app can set its own."""
    daily_rise_percent: float = Field(default=50, gt=0)
    """The rise in tokens or spend over the same hours of yesterday that is critical."""
    min_requests: int = Field(default=50, ge=1)
    """The minimum requests yesterday for `daily_rise`, and calls of one tool for `tool_spike`."""
    min_tokens: int = Field(default=200_000, ge=0)
    """The minimum tokens so far today for a `daily_rise` in tokens."""
    min_usd: Money = 1
    """The minimum spend for `daily_rise` and `spend_spike`. `losing_policy` needs a tenth of it."""
    spike_factor: float = Field(default=5, gt=1)
    """How many times the usual rate of spend, or of one tool's calls, makes a spike."""
    budget_percent: float = Field(default=80, gt=0, le=100)
    """The share of a budget at which to warn."""
    failure_percent: float = Field(default=5, gt=0, le=100)
    """The share of requests with a parse failure, or a vendor error, at which to warn."""
    check_seconds: float = Field(default=15, gt=0, le=300)
    """How often the rules are checked and failed deliveries retried."""
    resolve_seconds: float = Field(default=300, ge=0)
    """How long a condition must be absent before its alert is resolved."""
    webhooks: list[WebhookSettings] = Field(default_factory=list)
    """Webhooks that receive alerts."""
    alertmanagers: list[WebUrl] = Field(default_factory=list)
    """Base URLs of Alertmanager."""
    notify: list[Annotated[SecretStr, AfterValidator(_check_apprise)]] = Field(default_factory=list)
    """Apprise URLs: Slack, DingTalk, Feishu, WeCom, e-mail and more."""
