"""Runs requests through the real chain, against a simulated bill."""

import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tokenweir.access.callers import Access
from tokenweir.config.model import Config
from tokenweir.http.errors import bad_request
from tokenweir.replay.log import Line, Recorded
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.upstreams.model_client import PriceOnlyClient
from tokenweir.upstreams.upstream import Upstream, Upstreams
from tokenweir_policies.core.context import PolicyContext, RequestInfo
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.records import prefix_digests
from tokenweir_policies.engine import chain, memory, savings
from tokenweir_policies.engine.cache_model import SimulatedCache
from tokenweir_policies.engine.ping_queue import PingQueue, Waiting, pings_of

_SECONDS_PER_REQUEST = 1
_ANSWERED_SECONDS = 60
_WAITING_BYTES, _BYTES_PER_TOKEN = 2**30, 8


class Outcome(NamedTuple):
    context: PolicyContext
    cost: int
    """With the calls that policies would make."""
    baseline: int
    saved: dict[str, int]
    is_priced: bool


class Failure(NamedTuple):
    """Holds no exception message, since that can quote a prompt."""

    error: str
    where: str


class Simulator:
    def __init__(
        self,
        config: Config,
        app: str | None,
        models: Callable[[Upstream, str, float], PriceOnlyClient] = PriceOnlyClient,
    ) -> None:
        # A config that is still in shadow is asked what it would do.
        if config.mode == "shadow":
            config = config.model_copy(update={"mode": "enforce"})
        self.upstreams, self._apps = Upstreams(config), Access(config).apps
        if app is not None and app not in self._apps:
            raise bad_request(
                f"There is no app named `{app}`; choose from: {', '.join(self._apps)}."
            )
        self._app, self._default_app, self._models = app, config.default_app, models
        self.failures: dict[str, Failure] = {}
        """The first failure of each policy that has raised."""
        self._now, self._cache = time.time(), SimulatedCache()
        self._pings = PingQueue[PolicyContext](_WAITING_BYTES)
        self.ping_costs = Counter[str]()
        self._store = EmbeddedStore(
            None,
            max_bytes=round(config.state_mb * 2**20),
            idle_seconds=config.state_idle_hours * 3600,
            clock=lambda: self._now,
        )

    def chain_of(self, line: Line) -> chain.Chain:
        app = self._apps.get(self._app or line.app or "") or self._apps[self._default_app]
        return app.chain_for(line.scene)

    async def send(self, line: Line, recorded: Recorded) -> Outcome:
        request = recorded.request
        now = recorded.time or self._now + _SECONDS_PER_REQUEST
        await self.ping_until(now)
        self._now = now
        models = self._models(self.upstreams.serving(request.model), request.model, now)
        whole = prefix_digests(request, len(request.messages)) + request.preamble.digest
        shown = line.api.requests.messages_field, *line.api.requests.preamble_fields
        rest = b"".join([raw for name, raw in request.fields.items() if name not in shown])
        context = PolicyContext(
            f"{self._app or line.app} {line.caller}".encode(),
            request,
            models.model_info_of(request.model),
            now,
            self._store,
            models,
            self,
            RequestInfo(whole + rest, str(line.scene).encode(), app=self._app or line.app or ""),
            is_dry_run=not models.makes_calls,
        )
        # A log is a sample of a running app, whose model has answered before.
        self._store.touch(context.answered_key, _ANSWERED_SECONDS)
        await self.chain_of(line).run(context)
        outcome = await self._bill(context, recorded.output_tokens)
        for job in memory.commit(context):
            await job()
        for policy, pings in pings_of(context):
            self._pings.add(Waiting(policy, pings, context, _BYTES_PER_TOKEN * request.tokens))
        return outcome

    async def ping_until(self, now: float) -> None:
        """Makes the pings that fall due by then, and adds them to `ping_costs`."""
        while waiting := self._pings.take_due(now):
            pings, context = waiting.pings, waiting.call
            self._now = context.now = pings.due
            if await pings.should_ping(self._now):
                usage = self._cache.input_of(context)._replace(output=pings.expected_usage().output)
                self.ping_costs[waiting.policy] += (cost := context.model_info.bill(usage))
                pings.record(self._now, usage, cost)
                self._pings.add(waiting)

    async def _bill(self, context: PolicyContext, output: int) -> Outcome:
        model_info = context.models.model_info_of(context.prompt.model)
        is_priced = context.model_info.is_known and model_info.is_known
        if policy := await self._sharing_policy(context):
            direct_cost = savings.repeat_cost(context, Usage(context.prompt.tokens, output=output))
            return Outcome(context, 0, direct_cost, {policy: direct_cost}, is_priced)
        if context.ending:
            usage, cost = Usage(output=output), 0
        else:
            usage = self._cache.input_of(context)._replace(output=output)
            model_info = model_info.times(savings.tier_price_share(context))
            cost = model_info.with_lifetime(context.prompt.lifetime).bill(usage)
            context.model_info = context.model_info.with_lifetime(context.asked_lifetime)
        baseline, saved = savings.saving(context, usage, cost)
        await memory.learn(context, usage, cost, saved)
        for name, decision in context.decisions.items():
            if decision.job_cost:
                cost, saved[name] = cost + decision.job_cost, saved.get(name, 0) - decision.job_cost
        return Outcome(context, cost, baseline, saved, is_priced)

    async def _sharing_policy(self, context: PolicyContext) -> str | None:
        """The policy that would serve this request from an earlier one's call."""
        if context.ending or not context.shared_by:
            return None
        policy, rule = context.shared_by
        return None if await self._store.claim(rule.key, rule.seconds) else policy

    def event(self, policy: str, name: str) -> None:
        pass

    def failure(self, policy: str, error: Exception) -> None:
        """As when serving, the request goes on without that policy."""
        if policy not in self.failures:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{frame.filename}:{frame.lineno}"
            self.failures[policy] = Failure(type(error).__name__, where)
