"""Where alerts go. Each sink takes a group of them, and raises if it could not deliver it."""

import functools
import hashlib
import hmac
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from tokenweir.alerts.model import SEVERITIES, Alert
from tokenweir.config.alerts import AlertSettings, WebhookSettings, open_apprise
from tokenweir.http.client import proxy_for
from tokenweir.util.json_output import dump_json
from tokenweir.util.threads import in_own_thread

log = logging.getLogger("tokenweir.alerts")

# Chat services read these as mentions, links and markup.
_ESCAPE_MARKUP = str.maketrans("<>@[]`*~&/", "‹›＠［］'＊～＆∕")
_MAX_IN_A_MESSAGE = 10
_ALERTMANAGER_GRACE_SECONDS = 1200
_SHOWN = "kind subject severity summary app scene model cause".split()


class AlertSink(NamedTuple):
    name: str
    """Identifies the sink without its URL, which is a secret."""
    deliver: Callable[[Sequence[Alert]], Awaitable[None]]
    wants_reminders: bool = False


class NotDelivered(Exception):
    pass


def sinks_of(settings: AlertSettings, http: aiohttp.ClientSession, now: float) -> list[AlertSink]:
    def named(kind: str, url: str) -> str:
        return f"{kind} {hashlib.sha256(url.encode()).hexdigest()[:8]}"

    sinks = [AlertSink("log", _log)]
    for hook in settings.webhooks:
        deliver = functools.partial(_call_webhook, http, hook, now)
        sinks.append(AlertSink(named("webhook", hook.url.get_secret_value()), deliver))
    for url in (each.get_secret_value() for each in settings.alertmanagers):
        deliver = functools.partial(_post_to_alertmanager, http, url, now)
        sinks.append(AlertSink(named("alertmanager", url), deliver, wants_reminders=True))
    for url in (each.get_secret_value() for each in settings.notify):
        sinks.append(AlertSink(named(url.partition(":")[0], url), functools.partial(_notify, url)))
    return sinks


async def _log(alerts: Sequence[Alert]) -> None:
    for alert in alerts:
        level = {"critical": logging.ERROR, "warning": logging.WARNING}.get(
            alert.status, logging.INFO
        )
        log.log(level, "alert %s, %s: %s", alert.finding.kind, alert.status, alert.finding.summary)


async def _call_webhook(
    http: aiohttp.ClientSession, hook: WebhookSettings, now: float, alerts: Sequence[Alert]
) -> None:
    listed = [
        {name: getattr(alert.finding, name) for name in _SHOWN}
        | {"id": alert.finding.id, "status": "firing" if alert.resolved is None else "resolved"}
        | {
            "started": _utc_datetime(alert.started),
            "resolved": alert.resolved and _utc_datetime(alert.resolved),
        }
        for alert in alerts
    ]
    body, headers = (
        dump_json({"alerts": listed}),
        {"x-tokenweir-timestamp": str(int(now))},
    )
    if hook.secret:
        key = hook.secret.get_secret_value().encode()
        signature = hmac.new(key, b"%d.%b" % (now, body), "sha256").hexdigest()
        headers["x-tokenweir-signature"] = f"sha256={signature}"
    await _post(http, hook.url.get_secret_value(), body, headers)


async def _post_to_alertmanager(
    http: aiohttp.ClientSession, url: str, now: float, alerts: Sequence[Alert]
) -> None:
    listed: list[dict[str, Any]] = []
    for alert in alerts:
        finding = alert.finding
        labels = {"alertname": finding.kind, "service": "tokenweir", "subject": finding.subject}
        annotations = {
            name: getattr(finding, name) for name in ("summary", "app", "scene", "model", "cause")
        }
        listed.append(
            {
                "labels": labels | {"severity": finding.severity},
                "annotations": annotations,
                "startsAt": _utc_datetime(alert.started),
                # If the proxy dies, its alerts end by themselves.
                "endsAt": _utc_datetime(alert.resolved or now + _ALERTMANAGER_GRACE_SECONDS),
            }
        )
    await _post(http, url.rstrip("/") + "/api/v2/alerts", dump_json(listed), {})


async def _notify(url: str, alerts: Sequence[Alert]) -> None:
    worst_first = sorted(
        alerts, key=lambda a: ("resolved", *SEVERITIES).index(a.status), reverse=True
    )
    lines = [f"{alert.status.upper()}: {alert.finding.summary}" for alert in worst_first]
    if (more := len(lines) - _MAX_IN_A_MESSAGE) > 0:
        lines[_MAX_IN_A_MESSAGE:] = [f"And {more} more, on the dashboard."]
    kind = {"critical": "failure", "warning": "warning", "resolved": "success"}
    message: dict[str, Any] = {
        "title": "tokenweir",
        "body": "\n".join(lines).translate(_ESCAPE_MARKUP),
        "body_format": "text",
        "notify_type": kind.get(worst_first[0].status, "info"),
    }
    if not await in_own_thread(lambda: open_apprise(url).notify(**message)):
        raise NotDelivered("the service did not accept it")


async def _post(
    http: aiohttp.ClientSession, url: str, body: bytes, headers: dict[str, str]
) -> None:
    headers = headers | {"Content-Type": "application/json"}
    proxy = proxy_for(URL(url))
    async with http.post(
        url, data=body, headers=headers, proxy=proxy, allow_redirects=False
    ) as response:
        if response.status // 100 != 2:
            raise NotDelivered(f"it answered {response.status}")


def _utc_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
