"""Makes the calls that keep a paused conversation in the vendor's cache.

A waiting ping holds a prompt and a credential, so it stays in this process's memory.
"""

import dataclasses
import functools
from typing import NamedTuple

from tokenweir.apis.raw_json import join_body
from tokenweir.config.model import Config
from tokenweir.limits.reservation import CostEstimate
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import Expected
from tokenweir.pipeline.own_calls import make_own_call, own_request
from tokenweir.pipeline.prompt import Prompt
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Pings
from tokenweir_policies.engine.ping_queue import Waiting, pings_of

_OVERHEAD_BYTES = 8192


class _Call(NamedTuple):
    request: RequestContext
    upstream: Upstream
    model: str
    body: bytes | None
    """None in shadow, where the ping is only priced."""
    config: Config


def queue_pings(prompt: Prompt, context: PolicyContext) -> None:
    """For a request that the vendor has answered and billed."""
    for policy, pings in pings_of(context):
        body, model = None, context.prompt.model
        if not context.is_dry_run:
            ping, profile = pings.prompt_for(context.prompt), prompt.upstream.profile(model)
            body = join_body(
                prompt.dialect.requests.write(ping, profile), prompt.parsed.has_stand_ins
            )
        call = _Call(
            dataclasses.replace(prompt.request, body=b""),
            prompt.upstream,
            model,
            body,
            prompt.request.services.config,
        )
        send = functools.partial(_send, call, policy, pings)
        prompt.request.services.pings.add(
            Waiting(policy, pings, send, len(body or b"") + _OVERHEAD_BYTES)
        )


def _has_same_settings(call: _Call, policy: str) -> bool:
    """False once a reload has changed the policy for this app."""
    app, scene = call.request.entry.app, call.request.entry.scene

    def settings(config: Config) -> object:
        known = scene if app in config.apps and scene in config.apps[app].scenes else None
        return config.mode, config.policies_for(app, known)[policy]

    current = call.request.services.config
    return current is call.config or settings(current) == settings(call.config)


async def _send(call: _Call, policy: str, pings: Pings) -> bool:
    """False if no more should follow."""
    request = own_request(call.request, policy, call.model)
    entry, services = request.entry, request.services
    is_wanted = request.caller.is_still_admitted() and _has_same_settings(call, policy)
    if not is_wanted or not await pings.should_ping(entry.time):
        return False
    prices, usage = call.upstream.model_info(call.model, entry.time), pings.expected_usage()
    if call.body is None:
        request.caller.book_person_on(entry)
        entry.shadow_saved = {policy: -prices.bill(usage)}
        pings.record(entry.time, usage, prices.bill(usage))
        services.recorder.book(entry)
        return True
    has_limits = request.caller.has_spend_limits
    estimate = CostEstimate(prices, usage.input, usage.output) if has_limits else None
    expected = Expected(lambda: usage, usage.output)
    if await make_own_call(request, call.upstream, call.body, estimate, expected) is None:
        return False
    pings.record(entry.time, entry.usage, entry.cost or 0)
    return True
