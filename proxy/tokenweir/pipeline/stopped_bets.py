"""Tells operators which policies have stopped betting for an app, because their bets lose."""

import logging
from collections.abc import Iterable

from tokenweir_policies.core.store import Store
from tokenweir_policies.engine.registry import NAMES

log = logging.getLogger(__name__)

_SHOWN_SECONDS = 3600


async def report_stopped(store: Store, app: str, policy: str) -> None:
    """Logs it once an hour, on one replica."""
    if await store.claim(_key(app, policy), _SHOWN_SECONDS):
        log.warning(
            "%s has stopped betting on a prompt of the app %s, since its bets have not paid; "
            "it will try again now and then",
            policy,
            app,
        )


async def stopped_bets(store: Store, apps: Iterable[str]) -> list[dict[str, str]]:
    """Those reported within the last hour."""
    pairs = [(app, policy) for app in apps for policy in sorted(NAMES)]
    found = await store.get_many([_key(*pair) for pair in pairs])
    return [{"app": a, "policy": p} for (a, p), is_set in zip(pairs, found, strict=True) if is_set]


def _key(app: str, policy: str) -> bytes:
    return f"stopped {policy} {app}".encode()
