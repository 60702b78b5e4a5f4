"""Sends a prompt, and decides what to try next if that fails.

A saving never breaks a request: each change that may be at fault is taken back in turn.
"""

import asyncio
import re
from contextlib import suppress

from tokenweir.access.shared_keys import check_shared_use
from tokenweir.http.errors import ApiError
from tokenweir.limits.reservation import BudgetSpent, CostEstimate
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.backoffs import BACKOFF_SECONDS
from tokenweir.pipeline.billing import book_as_loss
from tokenweir.pipeline.prompt import REWRITES, STREAM_OPTIONS, Prompt
from tokenweir.pipeline.retries import Failure
from tokenweir.upstreams.response import VENDOR_FAULTS, UpstreamResponse
from tokenweir.vendors.profiles import CAP_FIELDS
from tokenweir_policies.core.decision import Decision, Retreat
from tokenweir_policies.engine import chain, registry

_REFUSALS = (400, 422)
_ABOUT_TOOLS = re.compile(rb"tool|function", re.IGNORECASE)
_TOOL_REFUSED_SECONDS = 86_400
_OUTAGES = VENDOR_FAULTS | {429}


class Fallbacks:
    attempt: Attempt | None = None
    """The latest one. Whoever calls `send` closes it, whether or not `send` raises."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt, self._request = prompt, prompt.request
        has_hidden_history = prompt.original.options.has_hidden_history
        self._failover = None if has_hidden_history else prompt.upstream.settings.failover
        if self._failover and self._failover.upstream:
            target = self._request.upstreams.named[self._failover.upstream]
            can_serve = target is prompt.upstream or target.speaks(prompt.dialect.endpoint)
            if not (can_serve and self._request.caller.may_reach(target.settings)):
                self._failover = None
        self._outage: Failure | None = None
        """What made the request fail over."""
        self._rejected_rewrite: str | None = None
        self._sent = b""
        self._is_tool_withdrawn = self._is_tool_blamed = False

    async def send(self) -> UpstreamResponse:
        """The reply for the client. A successful one is the latest attempt's, and is unread."""
        while True:
            result = await self._try_once()
            if result.status == 200 and not isinstance(result, ApiError):
                self._remember_what_worked()
                return result
            try:
                if not await self._next_fallback(result):
                    break
            except ApiError as error:
                result = error
                break
        if self._outage and isinstance(result, ApiError) and result.status < 500:
            # The failover upstream cannot take this request, so return the original error, which
            # the client can retry.
            result = self._outage
            self._request.entry.status = result.status
        if isinstance(result, ApiError):
            raise result
        return result

    async def _next_fallback(self, failure: Failure) -> bool:
        """Applies the first step that fits the failure. False if none does."""
        steps = (
            self._use_cheap_model,
            self._retreat,
            self._rename_output_cap,
            self._return_to_requested_model,
            self._withdraw_own_tool,
            self._fail_over,
            self._drop_rewrites,
        )
        for step in steps:
            if await step(failure):
                return True
        return False

    async def _try_once(self) -> Failure:
        prompt, request = self._prompt, self._request
        model, self._sent = prompt.context.prompt.model, prompt.body()
        self.attempt = attempt = Attempt(request, prompt.upstream, model, prompt.expected())
        estimate = prompt.cost_estimate() if request.caller.has_spend_limits else None
        # A call that changes what the vendor holds may have done so before it failed.
        may_retry = not self._rerouted_by and not prompt.original.options.has_hidden_history
        result: Failure
        try:
            if retreat := self._planned_retreat:
                result = await _send_within(retreat[1], attempt, self._sent, estimate)
            else:
                result = await attempt.send(self._sent, estimate, may_retry=may_retry)
            if result.status == 200:
                return result
            await attempt.read_error()
        except ApiError as error:
            result = error
        attempt.close()
        return result

    @property
    def _rerouted_by(self) -> str | None:
        policy = self._prompt.context.diverted_by
        return policy if policy in registry.CHANGE_MODEL else None

    @property
    def _planned_retreat(self) -> tuple[str, Retreat] | None:
        for name, decision in self._prompt.context.decisions.items():
            if decision.retreat:
                return name, decision.retreat
        return None

    async def _retreat(self, failure: Failure) -> bool:
        """For any failure at the vendor of a request that a policy has an alternative to."""
        is_our_refusal = isinstance(failure, ApiError) and failure.status < 500
        if (planned := self._planned_retreat) is None or is_our_refusal:
            return False
        policy, retreat = planned
        self._book_timed_out_call(failure, policy)
        self._request.services.metrics.event(policy, "fell_back")
        self._rejected_rewrite = policy if failure.status in _REFUSALS else None
        chain.apply(self._prompt.context, policy, retreat.decide())
        return True

    async def _use_cheap_model(self, failure: Failure) -> bool:
        """For a spent budget with `when_spent: cheap_model`."""
        context, cheap = self._prompt.context, self._prompt.upstream.settings.cheap_model
        if not isinstance(failure, BudgetSpent) or cheap is None:
            return False
        if failure.budget.settings.when_spent != "cheap_model":
            return False
        moved = context.prompt.for_model(cheap, context.models.model_info_of(cheap))
        reason = f"{failure.budget} is spent; sent to {cheap}"
        chain.apply(context, "budget", Decision(moved, reason))
        return True

    async def _rename_output_cap(self, failure: Failure) -> bool:
        """For a model that knows the cap by its other name."""
        prompt, sent = self._prompt, self._prompt.context.prompt
        if not (error_body := _refusal_body(failure)) or "max_tokens" not in sent.adjusted:
            return False
        field = prompt.upstream.profile(sent.model).cap_field
        is_blamed = field.encode() in error_body and b'"%b"' % field.encode() in self._sent
        if prompt.cap_field or not is_blamed:
            return False
        prompt.cap_field = next(name for name in CAP_FIELDS if name != field)
        return True

    async def _return_to_requested_model(self, failure: Failure) -> bool:
        """For any failure of a model that a policy chose."""
        if (policy := self._rerouted_by) is None:
            return False
        self._book_timed_out_call(failure)
        self._request.services.metrics.event(policy, "fell_back")
        if on_failure := self._prompt.context.decisions[policy].on_failure:
            on_failure()
        if not isinstance(failure, ApiError):
            is_refused = failure.status < 500 and failure.status != 429
            self._rejected_rewrite = policy if is_refused else None
        await self._prompt.run_without(policy)
        return True

    async def _withdraw_own_tool(self, failure: Failure) -> bool:
        """For a model that refuses the tool that a policy added, with whatever status."""
        offered = self._prompt.context.own_tool
        if offered is None or isinstance(failure, ApiError) or self._is_tool_withdrawn:
            return False
        names_tools = _ABOUT_TOOLS.search(failure.body or b"")
        if failure.status not in _REFUSALS and not (
            names_tools and failure.status not in (401, 429)
        ):
            return False
        self._is_tool_withdrawn = True
        self._rejected_rewrite, self._is_tool_blamed = offered[0], bool(names_tools)
        await self._prompt.run_without(offered[0])
        return True

    async def _fail_over(self, failure: Failure) -> bool:
        """For an upstream that is down or rate limited, once."""
        prompt, request, failover = self._prompt, self._request, self._failover
        is_ours = isinstance(failure, ApiError)
        if failover is None or not (
            failure.status >= 500 if is_ours else failure.status in _OUTAGES
        ):
            return False
        self._book_timed_out_call(failure)
        self._outage, self._failover, self._rejected_rewrite = failure, None, None
        upstream = prompt.upstream
        request.services.metrics.event("failover", upstream.name)
        request.entry.flags += ("failover",)
        if failover.upstream not in (None, upstream.name):
            upstream = request.upstreams.named[failover.upstream]
            request.caller = request.caller.for_another_vendor()
            request.route = request.route._replace(query="")
            if upstream.settings.api_key:
                app, endpoint = request.caller.app, request.entry.endpoint
                check_shared_use(app, "POST", endpoint, request.body, prompt.parsed.fields)
        await prompt.move_to(upstream, failover.model or prompt.original.model)
        return True

    async def _drop_rewrites(self, failure: Failure) -> bool:
        """For a refusal of a request that the proxy changed, once. Limits stay."""
        prompt, error_body = self._prompt, _refusal_body(failure)
        if error_body is None or self._rejected_rewrite in (STREAM_OPTIONS, REWRITES):
            return False
        blames_usage = not prompt.context.acted or b"stream_options" in error_body
        self._rejected_rewrite = (
            STREAM_OPTIONS if prompt.usage_request and blames_usage else REWRITES
        )
        await prompt.run_limits_only()
        if prompt.cap_field and prompt.cap_field.encode() in error_body:
            prompt.cap_field = None
        return prompt.body() != self._sent

    def _book_timed_out_call(self, failure: Failure, policy: str | None = None) -> None:
        """Moves its charge to a row of its own, since the request goes on."""
        if not (self.attempt and self.attempt.may_be_billed):
            return
        self.attempt, row = None, self._request.entry.take_charge()
        row.kind, row.status, row.attempts = "timed_out", failure.status, 0
        row.outcome = failure.code if isinstance(failure, ApiError) else row.outcome
        if (policy := policy or self._prompt.context.diverted_by) and row.cost:
            book_as_loss(row, policy)
        self._request.services.recorder.book(row)

    def _remember_what_worked(self) -> None:
        prompt, services = self._prompt, self._request.services
        if prompt.cap_field:
            prompt.upstream.learn(prompt.context.prompt.model, cap_field=prompt.cap_field)
        if rewrite := self._rejected_rewrite:
            is_lasting = self._is_tool_blamed and rewrite in registry.NAMES
            seconds = _TOOL_REFUSED_SECONDS if is_lasting else BACKOFF_SECONDS
            app, model = self._request.entry.app, prompt.context.original.model
            services.backoffs.start(app, model, rewrite, seconds)
            services.metrics.event(rewrite, "refused")
            self._rejected_rewrite = None


async def _send_within(
    retreat: Retreat, attempt: Attempt, body: bytes, estimate: CostEstimate | None
) -> UpstreamResponse:
    seconds = retreat.after_seconds
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await attempt.send(body, estimate, may_retry=False)
    if retreat.output_tokens is not None:
        attempt.expect_output(retreat.output_tokens)
    raise ApiError(504, "upstream_too_slow", f"No reply began within {seconds:g} seconds.")


def _refusal_body(failure: Failure) -> bytes | None:
    """The vendor's error body, if it refused the request as invalid."""
    if isinstance(failure, ApiError) or failure.status not in _REFUSALS:
        return None
    return failure.body
