"""What to send for one request, and what to send next if the vendor will not have it."""

from collections.abc import Mapping

from msgspec import Raw

from tokenweir import headers
from tokenweir.call import Call
from tokenweir.dialects.apis import Api
from tokenweir.dialects.wire import Body, join_body
from tokenweir.errors import ApiError, bad_request
from tokenweir.helper import UpstreamHelper
from tokenweir.reply import Reply
from tokenweir.vendors import CAP_FIELDS
from tokenweir_policies import chain
from tokenweir_policies.contract import Envelope, Turn
from tokenweir_policies.conversation import Conversation
from tokenweir_policies.routing import Routing

_STREAM_OPTIONS, _REWRITES = "stream_options", "rewrites"
_REFUSALS = (400, 422)
_ROUTING = frozenset([Routing.name])
# These change no prompt, so a vendor's refusal says nothing against them.
_REWRITING = chain.POLICY_NAMES - {"dedupe", "intents", "json_guard"}


class Plan:
    def __init__(self, call: Call, api: Api, body: Body, request: Conversation) -> None:
        self.call, self.api, self.request, self._body = call, api, request, body
        self.upstream = upstream = call.upstreams.serving(request.model)
        app, given = call.caller.app, call.request.headers
        self._chain = app.scenes.get(call.entry.scene or "", app.chain)
        self._skip = _skipped(given.get(headers.SKIP))
        retries = given.get(headers.RETRY_COUNT)
        route = f"{call.entry.endpoint} {call.entry.scene} {given.get(headers.SKIP)}"
        self.turn = Turn(
            scope=call.caller.scope,
            original=request,
            tariff=upstream.tariff(request.model, call.entry.time),
            now=call.entry.time,
            store=call.services.store,
            helper=UpstreamHelper(call, upstream, request.model, body.fields),
            observer=call.services.metrics,
            envelope=Envelope(
                call.body,
                route.encode(errors="replace"),
                given.get(headers.IDEMPOTENCY_KEY, "").encode(errors="surrogateescape"),
                None if retries is None else int(retries != "0"),
            ),
        )
        self.rehearsal: Turn | None = None
        self.usage_request: Mapping[str, Raw] = {}
        """Set if we, and not the client, ask for the stream's usage."""
        self._suspect: str | None = None
        self._other_cap_field: str | None = None

    async def decide(self) -> None:
        paused = self.call.services.backoffs.paused(self.call.entry.app, self.request.model)
        if paused:
            self._skip |= _REWRITING if _REWRITES in paused else paused & _ROUTING
        await self._chain.run(self.turn, self._skip)
        self.rehearsal = await self._chain.rehearse(self.turn, self._skip)
        if (
            self.request.options.is_stream
            and self.upstream.profile(self.turn.prompt.model).takes_stream_options
            and _STREAM_OPTIONS not in paused
        ):
            self.usage_request = self.api.replies.usage_request(self._body.fields)

    async def send(self) -> Reply:
        """A saving never breaks a request: each one that may be at fault is taken back in turn."""
        while True:
            sent = self._written()
            try:
                reply = await self.call.send(self.upstream, sent)
                if reply.status == 200:
                    self._remember_what_worked()
                    return reply
                complaint = await reply.whole(self.call.max_body_bytes)
            except ApiError:
                if self.turn.diverted_by != Routing.name:
                    raise
                await self._unroute()
                continue
            if not await self._revise(reply.status, complaint, sent):
                return reply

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
            services.backoffs.start(self.call.entry.app, self.request.model, self._suspect)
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
