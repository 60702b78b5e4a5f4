"""When the proxy sends a failed call again. Only one layer retries: the client, or the proxy."""

import asyncio
import random

from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.pipeline.context import RequestContext
from tokenweir.upstreams.response import UpstreamResponse
from tokenweir_policies.core.records import store_key

BACKOFF_SECONDS = 0.25
_CLAIM_SECONDS = 60

Failure = UpstreamResponse | ApiError
"""The vendor's error reply, or our own error where there is no reply."""


def is_transient(failure: Failure) -> bool:
    """A call that timed out may have been billed, so it is not retried."""
    if isinstance(failure, ApiError):
        return failure.code == "upstream_failed"
    given = failure.headers
    return given.get(headers.SHOULD_RETRY) != "false" and given.get("retry-after", "0") == "0"


async def claim_retries(request: RequestContext) -> bool:
    """False for an SDK that is known to retry. Any other client gets retries on its first try."""
    given, upstream = request.http.headers, request.entry.upstream
    if headers.RETRY_COUNT in given or "ai-sdk/" in given.get("user-agent", ""):
        return False
    key = store_key(request.caller.scope, b"retried", upstream.encode(), request.body)
    return await request.services.store.claim(key, _CLAIM_SECONDS)


async def back_off(retries_so_far: int) -> None:
    await asyncio.sleep(BACKOFF_SECONDS * 3**retries_so_far * random.uniform(0.5, 1))
