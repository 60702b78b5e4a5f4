"""Runs requests through the real chain, against a simulated bill."""

import time
from collections.abc import Callable
from typing import NamedTuple

from tokenweir.access import Access
from tokenweir.config.model import Config
from tokenweir.errors import bad_request
from tokenweir.helper import Models
from tokenweir.replay.log import Line, Recorded
from tokenweir.simulation.billing import SimulatedCache
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.upstreams import Upstream, Upstreams
from tokenweir_policies import accounts, chain
from tokenweir_policies.contract import Envelope, Turn
from tokenweir_policies.costs import Usage
from tokenweir_policies.dedupe import Dedupe
from tokenweir_policies.records import prefix_digests

_SECONDS_PER_REQUEST = 1


class Outcome(NamedTuple):
    turn: Turn
    cost: int
    """With the calls that policies would make."""
    baseline: int
    saved: dict[str, int]
    is_priced: bool


class Simulator:
    def __init__(
        self,
        config: Config,
        app: str | None,
        models: Callable[[Upstream, str, float], Models] = Models,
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
        self._now, self._cache = time.time(), SimulatedCache()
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
        self._now = now = recorded.time or self._now + _SECONDS_PER_REQUEST
        models = self._models(self.upstreams.serving(request.model), request.model, now)
        whole = prefix_digests(request, len(request.messages)) + request.preamble.digest
        shown = line.api.requests.messages_field, *line.api.requests.preamble_fields
        rest = b"".join([raw for name, raw in request.fields.items() if name not in shown])
        turn = Turn(
            f"{self._app or line.app} {line.caller}".encode(),
            request,
            models.tariff_of(request.model),
            now,
            self._store,
            models,
            self,
            Envelope(whole + rest, str(line.scene).encode()),
            is_rehearsal=not models.calls,
        )
        await self.chain_of(line).run(turn)
        outcome = await self._bill(turn, recorded.output_tokens)
        for job in chain.commit(turn):
            await job()
        return outcome

    async def _bill(self, turn: Turn, output: int) -> Outcome:
        tariff = turn.helper.tariff_of(turn.prompt.model)
        is_priced = turn.tariff.is_known and tariff.is_known
        if await self._is_shared(turn):
            worth = accounts.repeat_cost(turn, Usage(turn.prompt.tokens, output=output))
            return Outcome(turn, 0, worth, {Dedupe.name: worth}, is_priced)
        if turn.ending:
            usage, cost = Usage(output=output), 0
        else:
            usage = self._cache.usage(turn.prompt, tariff.cache, turn.now, output)
            cost = tariff.bill(usage)
        baseline, saved = accounts.saving(turn, usage, cost)
        for name, change in turn.changes.items():
            if change.spends:
                cost, saved[name] = cost + change.spends, saved.get(name, 0) - change.spends
        return Outcome(turn, cost, baseline, saved, is_priced)

    async def _is_shared(self, turn: Turn) -> bool:
        change = turn.changes.get(Dedupe.name)
        if turn.ending or not change or not change.share:
            return False
        return not await self._store.claim(turn.request_key, change.share.seconds)

    def event(self, policy: str, name: str) -> None:
        pass

    def failure(self, policy: str, error: Exception) -> None:
        pass  # as when serving, the request goes on without that policy
