"""Turns findings into alerts that are sent once, retried and resolved.

Open alerts are one entry in the store. Replicas update it under a lock, and it survives a restart
or a ledger outage. The ledger keeps the alert history for the dashboard.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence

import msgspec

from tokenweir.alerts.model import SEVERITIES, Alert, Finding
from tokenweir.alerts.sinks import AlertSink, NotDelivered
from tokenweir_policies.core.store import Store

log = logging.getLogger(__name__)

_STATE, _LOCK = b"alerts", b"alerts turn"
_LOCK_SECONDS, _DELIVERY_SECONDS = 60, 15
_LOCK_TRIES = 10
_RETRY_SECONDS = 86_400
_MAX_ALERTS = 500

_decode = msgspec.msgpack.Decoder(list[Alert]).decode


async def update_alerts(
    store: Store,
    findings: Sequence[Finding],
    sinks: Sequence[AlertSink],
    now: float,
    has_cleared: Callable[[Alert], bool],
) -> None:
    for _ in range(_LOCK_TRIES):
        if await store.claim(_LOCK, _LOCK_SECONDS):
            break
        await asyncio.sleep(0.05)
    else:
        return
    try:
        stored = await store.get_latest(_STATE)
        alerts = _merge(_open_alerts(stored), findings, now, has_cleared)
        try:
            await asyncio.gather(*(_deliver(sink, alerts) for sink in sinks))
        finally:
            if kept := [alert for alert in alerts if not _is_finished(alert, sinks, now)]:
                store.put(_STATE, msgspec.msgpack.encode(kept[-_MAX_ALERTS:]))
            elif stored:
                store.delete(_STATE)
    finally:
        store.delete(_LOCK)


def _open_alerts(stored: bytes | None) -> list[Alert]:
    try:
        return _decode(stored) if stored else []
    except (msgspec.DecodeError, ValueError):
        log.warning("the stored alerts cannot be read; those that are open will be sent again")
        return []


def _merge(
    alerts: list[Alert],
    findings: Sequence[Finding],
    now: float,
    has_cleared: Callable[[Alert], bool],
) -> list[Alert]:
    still_open = {alert.finding.id: alert for alert in alerts if alert.resolved is None}
    for finding in findings:
        if (alert := still_open.pop(finding.id, None)) is None:
            alerts += [Alert(finding, now, now)] * finding.may_open
            continue
        alert.seen = now
        # Severity only rises, so that a figure near a threshold is not reported over and over.
        severity = max(finding.severity, alert.finding.severity, key=SEVERITIES.index)
        alert.finding = msgspec.structs.replace(finding, severity=severity)
    for alert in filter(has_cleared, still_open.values()):
        alert.resolved = now
    return alerts


async def _deliver(sink: AlertSink, alerts: list[Alert]) -> None:
    pending = [
        a for a in alerts if a.is_news_to(sink.name) or (sink.wants_reminders and not a.resolved)
    ]
    if not pending:
        return
    try:
        async with asyncio.timeout(_DELIVERY_SECONDS):
            await sink.deliver(pending)
    except Exception as error:
        cause = error if isinstance(error, NotDelivered) else type(error).__name__
        log.warning("alerts did not reach %s (%s); they will be sent again", sink.name, cause)
        return
    for alert in pending:
        alert.told[sink.name] = alert.status


def _is_finished(alert: Alert, sinks: Sequence[AlertSink], now: float) -> bool:
    if alert.resolved is None:
        return False
    return now - alert.resolved > _RETRY_SECONDS or not any(alert.is_news_to(s.name) for s in sinks)
