"""Runs the policies on a request, and writes the body that goes to the vendor."""

import functools
from collections.abc import Mapping

from msgspec import Raw

from tokenweir.apis import sizing
from tokenweir.apis.raw_json import Body, join_body
from tokenweir.apis.registry import Dialect
from tokenweir.http import headers
from tokenweir.http.errors import bad_request
from tokenweir.limits.reservation import CostEstimate, check_size
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import Expected, estimate_cost
from tokenweir.pipeline.holdout import cohort_of
from tokenweir.pipeline.mirrors import UpstreamLab
from tokenweir.pipeline.own_calls import UpstreamModelClient
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.context import PolicyContext, RequestInfo
from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.decision import ToolRound
from tokenweir_policies.core.own_tools import continuing
from tokenweir_policies.engine import chain, registry
from tokenweir_policies.engine.savings import expected_usage

# What a vendor can refuse, beside another model. Each is then paused for a while.
STREAM_OPTIONS, REWRITES = "stream_options", "rewrites"


class Prompt:
    """What is to be sent for one request. Fallbacks change it when the vendor refuses."""

    def __init__(
        self, request: RequestContext, dialect: Dialect, body: Body, original: Conversation
    ) -> None:
        self.request, self.dialect, self.original, self.parsed = request, dialect, original, body
        self.upstream = request.upstream_for(original.model, body.fields)
        app, entry = request.caller.app, request.entry
        check_size(app, original.tokens, app.settings.limits.max_input_tokens)
        self._chain = app.chain_for(entry.scene)
        self._skip = self.skipped_by_caller = _skipped(request.http.headers.get(headers.SKIP))
        self._in_shadow = chain.NONE
        if app.holdout_percent:
            entry.cohort = cohort_of(entry, original, app.holdout_percent)
            if entry.cohort < 0:
                self._skip, self._in_shadow = registry.NAMES, registry.RUN_IN_HOLDOUT
        self.context = self._new_context(original)
        self.dry_run: PolicyContext | None = None
        self._tool_round: ToolRound | None = None
        self._text_sent = ""
        self.usage_request: Mapping[str, Raw] = {}
        """Set if the proxy, and not the client, asks for the stream's usage."""
        self.cap_field: str | None = None
        """Set if the vendor refused the name that its profile gives the output cap."""

    async def run_policies(self) -> None:
        request, context = self.request, self.context
        paused = request.services.backoffs.paused(request.entry.app, context.original.model)
        if paused:
            self._skip |= registry.REWRITE_PROMPT if REWRITES in paused else paused & registry.NAMES
        await self._chain.run(context, self._skip, self._in_shadow)
        if self._tool_round and context.own_tool:  # a fallback has started the policies again
            await self._chain.serve_tool(context, self._tool_round, self._skip)
        self.dry_run = await self._chain.dry_run(context, self._skip)
        if (
            self.original.options.is_stream
            and self.upstream.profile(context.prompt.model).streamed_usage
            and STREAM_OPTIONS not in paused
        ):
            self.usage_request = self.dialect.replies.usage_request(self.parsed.fields)

    async def serve_tool(self, tool_round: ToolRound, text_sent: str) -> None:
        """`text_sent` is what the client already has of a streamed reply."""
        self._tool_round, self._text_sent = tool_round, text_sent
        await self._chain.serve_tool(self.context, tool_round, self._skip)

    async def run_without(self, policy: str) -> None:
        self._skip |= {policy}
        self.context, self.cap_field = chain.restart(self.context), None
        await self.run_policies()

    async def run_limits_only(self) -> None:
        self.context, self.usage_request = chain.restart(self.context), {}
        await self._chain.run_limits(self.context)

    async def move_to(self, upstream: Upstream, model: str) -> None:
        """Starts again, as if the app had asked this upstream for this model."""
        self.upstream = upstream
        moved = self.original.for_model(model, upstream.model_info(model, self.context.now))
        self.context, self.cap_field, self.usage_request = self._new_context(moved), None, {}
        self._skip |= registry.CHANGE_MODEL
        await self.run_policies()

    def body(self) -> bytes:
        prompt = self.context.prompt
        if self._text_sent:
            prompt = continuing(prompt, self._text_sent)
        is_unchanged = prompt is self.original
        if is_unchanged and not self.usage_request:
            return self.request.body
        profile = self.upstream.profile(prompt.model)
        if self.cap_field:
            profile = profile._replace(cap_field=self.cap_field)
        fields = (
            self.parsed.fields if is_unchanged else self.dialect.requests.write(prompt, profile)
        )
        return join_body({**fields, **self.usage_request}, self.parsed.has_stand_ins)

    def cost_estimate(self) -> CostEstimate:
        prompt = self.context.prompt
        if prompt.options.is_deferred:
            return CostEstimate(None, prompt.tokens)
        return estimate_cost(
            self.upstream,
            prompt.model,
            prompt.fields,
            self.context.now,
            tokens=prompt.tokens,
            attached_tokens=sum(map(_uncounted_tokens, prompt.messages)),
            cap=self._output_cap(),
        )

    def expected(self) -> Expected:
        context = self.context
        if self.original.options.is_deferred:
            return Expected(Usage)
        options = context.prompt.options
        cap = options.max_tokens and options.max_tokens * options.choices
        return Expected(lambda: expected_usage(context), cap)

    def _output_cap(self) -> int | None:
        prompt = self.context.prompt
        is_ours = "max_tokens" in prompt.adjusted
        return prompt.options.max_tokens if is_ours else sizing.output_cap(prompt.fields)

    def _new_context(self, original: Conversation) -> PolicyContext:
        request, given = self.request, self.request.http.headers
        entry, retries = request.entry, given.get(headers.RETRY_COUNT)
        route = f"{entry.endpoint} {entry.scene} {given.get(headers.SKIP)}"
        context = PolicyContext(
            scope=request.caller.scope,
            original=original,
            model_info=self.upstream.model_info(original.model, entry.time),
            now=entry.time,
            store=request.services.store,
            models=UpstreamModelClient(request, self.upstream, original.model, self.parsed.fields),
            observer=request.services.metrics,
            request_info=RequestInfo(
                request.body,
                route.encode(errors="replace"),
                given.get(headers.IDEMPOTENCY_KEY, "").encode(errors="surrogateescape"),
                None if retries is None else int(retries != "0"),
                request.caller.headers,
                entry.app,
                entry.session or "",
            ),
        )
        if self._chain.makes_trials:
            capped = functools.partial(self._chain.capped, context)
            context.lab = UpstreamLab(request, self.upstream, self.parsed, capped)
        return context


def _uncounted_tokens(message: Message) -> int:
    """The part of a message's size that is a guess: attachments, and reasoning sent back."""
    if message.has_attachment:
        return 2 * message.tokens
    return max(0, len(message.raw) - len(message.text)) // 6 if message.has_reasoning else 0


def _skipped(header: str | None) -> frozenset[str]:
    if not header:
        return chain.NONE
    names = frozenset(header.lower().replace(",", " ").split())
    if "all" in names:
        return registry.NAMES
    if unknown := names - registry.NAMES:
        known = ", ".join(sorted(registry.NAMES))
        raise bad_request(f"{headers.SKIP} takes `all` or any of {known}; not {min(unknown)!a}.")
    return names
