"""One Chat Completions request: through the policies, to the vendor and back."""

import asyncio
from contextlib import closing

import aiohttp
from aiohttp import web
from msgspec import Raw

from tokenweir import headers
from tokenweir.accounting import usd
from tokenweir.call import Call, too_large_reply
from tokenweir.dialects.chat_replies import Metering, read_finished_text, read_metering
from tokenweir.dialects.chat_streams import ChatStream
from tokenweir.dialects.wire import Body, encode, join_body, read_field, split_body
from tokenweir.errors import ApiError, bad_request
from tokenweir.helper import UpstreamHelper
from tokenweir_policies import accounts, chain
from tokenweir_policies.contract import Turn
from tokenweir_policies.conversation import Conversation
from tokenweir_policies.tokens import count_tokens

_STREAM_OPTIONS, _REWRITES = "stream_options", "rewrites"
_REFUSALS = (400, 422)


async def complete(call: Call) -> web.StreamResponse:
    body = split_body(call.body)
    conversation = await call.services.chat.read(body.fields)
    call.entry.model = conversation.model
    return await Exchange(call, body, conversation).run()


class Exchange:
    def __init__(self, call: Call, body: Body, conversation: Conversation) -> None:
        self.call, self.body, model = call, body, conversation.model
        self.upstream = upstream = call.upstreams.serving(model)
        self.turn = Turn(
            scope=call.caller.scope,
            original=conversation,
            tariff=upstream.tariff(model, call.entry.time),
            now=call.entry.time,
            store=call.services.store,
            helper=UpstreamHelper(call, upstream, model, body.fields),
            observer=call.services.metrics,
        )
        self.rehearsal: Turn | None = None
        self.asks_for_usage = False
        """We, and not the client, asked for the stream's usage."""

    async def run(self) -> web.StreamResponse:
        call = self.call
        await self._decide()
        try:
            reply = await self._send()
        except asyncio.CancelledError:
            self._settle(None, 0)  # the vendor bills for what it has read
            raise
        with closing(reply):
            if reply.status != 200:
                call.entry.outcome = "upstream_error"
                return self._respond(reply, await call.read_whole(self.upstream, reply))
            self._commit()
            if reply.content_type == "text/event-stream":
                return await self._stream(reply)
            answer = b""
            try:
                answer = await call.read_whole(self.upstream, reply)
            finally:
                metering = read_metering(answer)
                self._settle(
                    metering, 0 if metering else count_tokens(read_finished_text(answer) or "")
                )
            return self._respond(reply, answer)

    async def _decide(self) -> None:
        call, turn = self.call, self.turn
        app, model = call.caller.app, turn.original.model
        policies = app.scenes.get(call.entry.scene or "", app.chain)
        skip = _skipped(call.request.headers.get(headers.SKIP))
        if call.services.backoffs.holds(app.name, model, _REWRITES):
            skip = chain.POLICY_NAMES
        await policies.run(turn, skip)
        self.rehearsal = await policies.rehearse(turn, skip)
        self.asks_for_usage = (
            read_field(self.body.fields, "stream", bool) is True
            and read_field(self._stream_options(), "include_usage", bool) is not True
            and self.upstream.profile(model).takes_stream_options
            and not call.services.backoffs.holds(app.name, model, _STREAM_OPTIONS)
        )

    def _stream_options(self) -> dict[str, Raw]:
        return read_field(self.body.fields, _STREAM_OPTIONS, dict[str, Raw]) or {}

    async def _send(self) -> aiohttp.ClientResponse:
        call, turn, upstream = self.call, self.turn, self.upstream
        is_rewritten = turn.prompt is not turn.original
        if not is_rewritten and not self.asks_for_usage:
            return await call.send(upstream, call.body)
        fields = call.services.chat.write(turn.prompt) if is_rewritten else dict(self.body.fields)
        if self.asks_for_usage:
            fields[_STREAM_OPTIONS] = Raw(encode({**self._stream_options(), "include_usage": True}))
        reply = await call.send(upstream, join_body(fields, self.body.has_stand_ins))
        if reply.status not in _REFUSALS:
            return reply

        # The refusal may be our doing. The client's own bytes will tell.
        complaint = await call.read_whole(upstream, reply)
        blames_usage = self.asks_for_usage and (not is_rewritten or b"stream_options" in complaint)
        chain.withdraw(turn)
        self.asks_for_usage = False
        reply = await call.send(upstream, call.body)
        if reply.status == 200:
            rewrite = _STREAM_OPTIONS if blames_usage else _REWRITES
            call.services.backoffs.start(call.entry.app, turn.original.model, rewrite)
            call.services.metrics.event(rewrite, "refused")
        return reply

    def _commit(self) -> None:
        turn = self.turn
        self.call.entry.policies = {name: turn.changes[name].reason for name in turn.acted}
        for job in chain.commit(turn) + (chain.commit(self.rehearsal) if self.rehearsal else []):
            self.call.services.start_job(job)

    def _respond(self, reply: aiohttp.ClientResponse, answer: bytes) -> web.Response:
        entry, passed = self.call.entry, headers.passed_on(reply.headers)
        passed[headers.POLICIES] = ",".join(entry.policies)
        if reply.status == 200 and entry.cost is not None and entry.baseline is not None:
            passed[headers.COST] = usd(entry.cost)
            passed[headers.SAVED] = usd(entry.baseline - entry.cost)
        return web.Response(status=reply.status, headers=passed, body=answer)

    async def _stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        call, choices = self.call, read_field(self.body.fields, "n", int) or 1
        stream = ChatStream(hide_usage=self.asks_for_usage, choices=choices)
        try:
            response = await call.start_stream(reply)
            if error := await self._pass_events(reply, stream, response):
                call.entry.outcome = error.code
                await response.write(b"data: %b\n\n" % error.body())
            elif stream.has_failed:
                call.entry.outcome = "upstream_error"
            return response
        finally:
            # Without usage, an event is taken for a token, which is how most vendors stream.
            self._settle(stream.metering, stream.events)

    async def _pass_events(
        self, reply: aiohttp.ClientResponse, stream: ChatStream, response: web.StreamResponse
    ) -> ApiError | None:
        while True:
            try:
                chunk = await reply.content.readany()
            except (aiohttp.ClientError, TimeoutError):
                chunk = b""
            if events := (stream.feed(chunk) if chunk else stream.finish()):
                await response.write(events)
            if stream.pending_bytes > self.call.max_body_bytes:
                return too_large_reply(self.upstream)
            if not chunk:
                message = f"The upstream `{self.upstream.name}` broke off its reply."
                return None if stream.has_ended else ApiError(502, "upstream_broke_off", message)

    def _settle(self, metering: Metering | None, estimated_output: int) -> None:
        entry, turn = self.call.entry, self.turn
        if metering is None:
            entry.is_estimated = True
            metering = Metering(accounts.expected_usage(turn)._replace(output=estimated_output))
        entry.usage = usage = metering.usage
        if metering.service_tier:
            turn.tariff = self.upstream.tariff(entry.model, entry.time, metering.service_tier)
        if not turn.tariff.is_known:
            entry.cost = entry.baseline = None
            return
        entry.cost = turn.tariff.bill(usage)
        entry.baseline, entry.saved = accounts.saving(turn, usage, entry.cost)
        if self.rehearsal:
            entry.shadow_saved = accounts.shadow_saving(turn, self.rehearsal, usage)


def _skipped(header: str | None) -> frozenset[str]:
    if not header:
        return frozenset()
    names = frozenset(header.lower().replace(",", " ").split())
    if "all" in names:
        return chain.POLICY_NAMES
    if unknown := names - chain.POLICY_NAMES:
        known = ", ".join(sorted(chain.POLICY_NAMES))
        raise bad_request(f"{headers.SKIP} takes `all` or any of {known}; not {min(unknown)!a}.")
    return names
