"""What to send for one request, and what to send next if the vendor will not have it."""

from collections.abc import Mapping

import msgspec
from msgspec import Raw

from tokenweir import headers
from tokenweir.call import VENDOR_FAULTS, Call
from tokenweir.config.upstream import Failover
from tokenweir.dialects.apis import Api
from tokenweir.dialects.metering import Metering
from tokenweir.dialects.wire import Body, join_body, read_field
from tokenweir.errors import ApiError, bad_request
from tokenweir.helper import UpstreamHelper
from tokenweir.holdout import cohort_of
from tokenweir.limits.allowance import Allowance, Demand, check_size
from tokenweir.limits.budgets import BudgetSpent
from tokenweir.reply import Reply
from tokenweir.settlement import charge
from tokenweir.shared_keys import check_shared_use
from tokenweir.vendors import CAP_FIELDS
from tokenweir_policies import chain
from tokenweir_policies.accounts import expected_usage
from tokenweir_policies.contract import Change, Envelope, Turn
from tokenweir_policies.conversation import Conversation
from tokenweir_policies.routing import Routing, hand_to

_STREAM_OPTIONS, _REWRITES = "stream_options", "rewrites"
_REFUSALS = (400, 422)
_OUTAGES = VENDOR_FAULTS | {429}
_ROUTING = frozenset([Routing.name])
_WATCHES_A_HOLDOUT = frozenset(["json_guard"])  # for its rate of parse failures
# These change no prompt, so a vendor's refusal says nothing against them.
_REWRITING = chain.POLICY_NAMES - {"dedupe", "intents", "json_guard"}


class Plan:
    def __init__(self, call: Call, api: Api, body: Body, request: Conversation) -> None:
        self.call, self.api, self.request, self._body = call, api, request, body
        self.upstream = call.upstream_for(request.model, body.fields)
        app = call.caller.app
        check_size(app, request.tokens, app.settings.limits.max_input_tokens)
        self._chain = app.chain_for(call.entry.scene)
        self._skip = _skipped(call.request.headers.get(headers.SKIP))
        self._watch = chain.NONE
        if app.holdout_percent:
            call.entry.cohort = cohort_of(call.entry, request, app.holdout_percent)
            if call.entry.cohort < 0:
                self._skip, self._watch = chain.POLICY_NAMES, _WATCHES_A_HOLDOUT
        self.turn = self._new_turn(request)
        self._failover = (
            None if request.options.has_hidden_history else self.upstream.settings.failover
        )
        self._outage: Reply | ApiError | None = None
        self.rehearsal: Turn | None = None
        self.usage_request: Mapping[str, Raw] = {}
        """Set if we, and not the client, ask for the stream's usage."""
        self._suspect: str | None = None
        self._other_cap_field: str | None = None

    def _new_turn(self, request: Conversation) -> Turn:
        call, given = self.call, self.call.request.headers
        retries = given.get(headers.RETRY_COUNT)
        route = f"{call.entry.endpoint} {call.entry.scene} {given.get(headers.SKIP)}"
        return Turn(
            scope=call.caller.scope,
            original=request,
            tariff=self.upstream.tariff(request.model, call.entry.time),
            now=call.entry.time,
            store=call.services.store,
            helper=UpstreamHelper(call, self.upstream, request.model, self._body.fields),
            observer=call.services.metrics,
            envelope=Envelope(
                call.body,
                route.encode(errors="replace"),
                given.get(headers.IDEMPOTENCY_KEY, "").encode(errors="surrogateescape"),
                None if retries is None else int(retries != "0"),
            ),
        )

    async def decide(self) -> None:
        paused = self.call.services.backoffs.paused(self.call.entry.app, self.turn.original.model)
        if paused:
            self._skip |= _REWRITING if _REWRITES in paused else paused & _ROUTING
        await self._chain.run(self.turn, self._skip, self._watch)
        self.rehearsal = await self._chain.rehearse(self.turn, self._skip)
        if (
            self.request.options.is_stream
            and self.upstream.profile(self.turn.prompt.model).streamed_usage
            and _STREAM_OPTIONS not in paused
        ):
            self.usage_request = self.api.replies.usage_request(self._body.fields)

    async def send(self) -> Reply:
        """A saving never breaks a request: each one that may be at fault is taken back in turn."""
        try:
            return await self._try_in_turn()
        except ApiError as error:
            if (outage := self._outage) is None or error.status >= 500:
                raise
        # We cannot put this request to the spare, and the client may well try the first again.
        self.call.entry.status = outage.status
        if isinstance(outage, ApiError):
            raise outage
        return outage

    async def _try_in_turn(self) -> Reply:
        call = self.call
        while True:
            is_routed = self.turn.diverted_by == Routing.name
            # A call that changes what the vendor holds may have done so before it failed.
            may_retry = not is_routed and not self.request.options.has_hidden_history
            try:
                if call.allowance:
                    await self._afford(call.allowance)
                sent = self._written()
                reply = await call.send(
                    self.upstream, self.turn.prompt.model, sent, may_retry=may_retry
                )
                if reply.status == 200:
                    self._remember_what_worked()
                    return reply
                complaint = await reply.whole(call.max_body_bytes)
            except ApiError as error:
                if not is_routed and (error.status < 500 or self._failover is None):
                    raise
                if call.was_given_up(error):
                    self._book_timed_out_call()
                await (self._unroute() if is_routed else self._fail_over(error))
                continue
            if reply.status in _OUTAGES and self._failover and not is_routed:
                await self._fail_over(reply)
            elif not await self._revise(reply.status, complaint, sent):
                return reply

    def _book_timed_out_call(self) -> None:
        """It gets a row of its own, since the request goes on."""
        call, turn = self.call, self.turn
        entry = msgspec.structs.replace(
            call.entry, kind="timed_out", outcome="upstream_timeout", status=504, attempts=0
        )
        charge(entry, self.upstream, turn.prompt.model, Metering(), lambda: expected_usage(turn))
        if turn.diverted_by and entry.cost:
            entry.baseline, entry.saved = 0, {turn.diverted_by: -entry.cost}
        if call.allowance:
            call.allowance.settle(entry)
        call.services.accountant.book(entry)

    async def _afford(self, allowance: Allowance) -> None:
        turn, cheap = self.turn, self.upstream.settings.cheap_model
        try:
            await allowance.take(self._demand(), is_cheap=turn.prompt.model == cheap)
        except BudgetSpent as spent:
            if spent.budget.settings.when_spent != "cheap_model" or cheap is None:
                raise
            prompt = hand_to(turn.prompt, cheap, turn.helper.tariff_of(cheap))
            chain.apply(turn, "budget", Change(prompt, f"{spent.budget} is spent; sent to {cheap}"))
            await allowance.take(self._demand(), is_cheap=True)

    def _demand(self) -> Demand:
        prompt, tier = self.turn.prompt, read_field(self._body.fields, "service_tier", str)
        # A vendor may serve a cheaper tier at the standard price, but never the reverse.
        tier = tier if tier in ("priority", "fast", "ultrafast") else None
        tariff, cap = (
            self.upstream.tariff(prompt.model, self.turn.now, tier),
            prompt.options.max_tokens,
        )
        if cap and "max_tokens" not in prompt.adjusted:  # of two caps, a vendor may heed either
            cap = max(cap, *(read_field(prompt.fields, name, int) or 0 for name in CAP_FIELDS))
        known = None if prompt.options.is_deferred else tariff.if_known
        return Demand(known, prompt.tokens, cap and cap * prompt.options.choices)

    async def _fail_over(self, outage: Reply | ApiError) -> None:
        """Starts again, as if the app had asked for the spare model."""
        call, request, spare = self.call, self.request, self._failover or Failover()
        self._outage = outage
        call.services.metrics.event("failover", self.upstream.name)
        call.entry.flags += ("failover",)
        if spare.upstream not in (None, self.upstream.name):
            self.upstream = call.upstreams.named[spare.upstream]
            call.caller, call.route = (
                call.caller.for_another_vendor(),
                call.route._replace(query=""),
            )
            if self.upstream.settings.api_key:
                check_shared_use(
                    call.caller.app, "POST", call.entry.endpoint, call.body, self._body.fields
                )
        model = spare.model or request.model
        self.turn = self._new_turn(
            hand_to(request, model, self.upstream.tariff(model, self.turn.now))
        )
        self._failover = self._suspect = self._other_cap_field = None
        self._skip, self.usage_request = self._skip | _ROUTING, {}
        await self.decide()

    def _written(self) -> bytes:
        prompt = self.turn.prompt
        if prompt is self.request and not self.usage_request:
            return self.call.body
        profile = self.upstream.profile(prompt.model)
        if self._other_cap_field:
            profile = profile._replace(cap_field=self._other_cap_field)
        is_kept = prompt is self.request
        fields = self._body.fields if is_kept else self.api.requests.write(prompt, profile)
        return join_body({**fields, **self.usage_request}, self._body.has_stand_ins)

    async def _revise(self, status: int, complaint: bytes, sent: bytes) -> bool:
        """Whether there is something else to try."""
        turn = self.turn
        if (
            status in _REFUSALS
            and "max_tokens" in turn.prompt.adjusted
            and not self._other_cap_field
        ):
            field = self.upstream.profile(turn.prompt.model).cap_field
            if field.encode() in complaint and b'"%b"' % field.encode() in sent:
                self._other_cap_field = next(name for name in CAP_FIELDS if name != field)
                return True
        if turn.diverted_by == Routing.name:
            await self._unroute()
            self._suspect = Routing.name if status < 500 and status != 429 else None
            return True
        if status not in _REFUSALS or self._suspect in (_STREAM_OPTIONS, _REWRITES):
            return False
        blames_usage = self.usage_request and (not turn.acted or b"stream_options" in complaint)
        self._suspect = _STREAM_OPTIONS if blames_usage else _REWRITES
        self.turn, self.usage_request = chain.restart(turn), {}
        await self._chain.run_limits(self.turn)
        if self._other_cap_field and self._other_cap_field.encode() in complaint:
            self._other_cap_field = None
        return self._written() != sent

    async def _unroute(self) -> None:
        self.call.services.metrics.event(Routing.name, "fell_back")
        self._skip |= _ROUTING
        self.turn, self._other_cap_field = chain.restart(self.turn), None
        await self.decide()

    def _remember_what_worked(self) -> None:
        services = self.call.services
        if self._other_cap_field:
            self.upstream.learn(self.turn.prompt.model, cap_field=self._other_cap_field)
        if self._suspect:
            services.backoffs.start(self.call.entry.app, self.turn.original.model, self._suspect)
            services.metrics.event(self._suspect, "refused")


def _skipped(header: str | None) -> frozenset[str]:
    if not header:
        return chain.NONE
    names = frozenset(header.lower().replace(",", " ").split())
    if "all" in names:
        return chain.POLICY_NAMES
    if unknown := names - chain.POLICY_NAMES:
        known = ", ".join(sorted(chain.POLICY_NAMES))
        raise bad_request(f"{headers.SKIP} takes `all` or any of {known}; not {min(unknown)!a}.")
    return names
