"""Sends a team's own cases to their vendor, with and without the policies."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
from multidict import CIMultiDict
from pydantic import Field, ValidationError, model_validator

from tokenweir.apis.raw_json import join_body
from tokenweir.apis.registry import CHAT, Dialect, open_dialects
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.values import parse
from tokenweir.config.model import Config
from tokenweir.http.client import open_session
from tokenweir.http.errors import ApiError, bad_request
from tokenweir.http.route import read_route
from tokenweir.replay.explain import send_in_turn
from tokenweir.replay.log import Line
from tokenweir.replay.simulator import Simulator
from tokenweir.upstreams.model_client import PriceOnlyClient
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.decision import ToolRound
from tokenweir_policies.core.settings import Settings
from tokenweir_policies.engine import chain
from tokenweir_policies.engine.own_tools import MAX_ROUNDS, calls_of

_USUAL_OUTPUT_TOKENS = 500
_MAX_REPLY_BYTES = 2**26
_NOT_SENT = ("stream", "stream_options")


class Expected(Settings):
    tool: str | None = None
    keywords: list[str] = Field(default_factory=list)
    fields: dict[str, Any] | list[str] = Field(default_factory=dict, alias="json")

    @model_validator(mode="after")
    def _check_not_empty(self) -> "Expected":
        if not (self.tool or self.keywords or self.fields):
            raise ValueError("it is empty")
        return self

    def is_met_by(self, choice: Choice) -> bool:
        """With a `tool`, keywords and fields are checked in that call's arguments."""
        texts = (
            [c.arguments for c in choice.calls if c.name == self.tool]
            if self.tool
            else [choice.text]
        )
        return any(
            all(word.casefold() in text.casefold() for word in self.keywords)
            and self._has_fields(text)
            for text in texts
        )

    def _has_fields(self, text: str) -> bool:
        with suppress(*UNREADABLE):
            for path in self.fields:
                value = parse(text)
                for name in path.split("."):
                    value = value[int(name) if isinstance(value, list) else name]
                if isinstance(self.fields, dict) and value != self.fields[path]:
                    return False
            return True
        return False


def expected_of(line: Line) -> Expected:
    try:
        return Expected.model_validate(line.expected)
    except ValidationError:
        raise bad_request(
            "Give it an `expect` with any of `tool`, `keywords` and `json`."
        ) from None


async def estimate(config: Config, app: str | None, cases: Sequence[Line]) -> int | None:
    """What the check should cost with nothing cached. None if a model has no price."""
    simulator, total = Simulator(config, app), 0.0
    for case in cases:
        outcomes = await send_in_turn(simulator, case)
        if not (last := outcomes[-1]).is_priced:
            return None
        request, price = case.last, last.context.model_info.price
        output = request.options.max_tokens or _USUAL_OUTPUT_TOKENS
        total += (request.tokens + last.context.prompt.tokens) * max(price.input, price.cache_write)
        total += 2 * output * price.output
        total += sum(
            decision.job_cost for each in outcomes for decision in each.context.decisions.values()
        )
    return round(total)


class Vendor:
    def __init__(self, http: aiohttp.ClientSession, key: str | None) -> None:
        self._http, self.apis = http, open_dialects()
        self._headers = CIMultiDict({"Content-Type": "application/json"})
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    async def call(
        self, upstream: Upstream, api: Dialect, model: str, fields: Mapping[str, Any]
    ) -> list[Choice]:
        route = read_route(f"/v1/{api.endpoint}")
        body = join_body({n: v for n, v in fields.items() if n not in _NOT_SENT}, True)
        outgoing = await upstream.prepare(route, model, self._headers, body)
        reply = await upstream.send(self._http, "POST", outgoing)
        answer = await reply.whole(_MAX_REPLY_BYTES)
        with suppress(*UNREADABLE):
            if reply.status == 200 and (choices := api.replies.choices(answer)):
                return choices
        excerpt = answer[:200].decode(errors="replace")
        raise ApiError(502, "upstream_error", f"The upstream answered {reply.status}: {excerpt}")

    async def answer(self, upstream: Upstream, api: Dialect, prompt: Conversation) -> list[Choice]:
        fields = api.requests.write(prompt, upstream.profile(prompt.model))
        return await self.call(upstream, api, prompt.model, fields)


class LiveModelClient(PriceOnlyClient):
    makes_calls = True

    def __init__(self, vendor: Vendor, upstream: Upstream, model: str, now: float) -> None:
        super().__init__(upstream, model, now)
        self._vendor = vendor

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        api, profile = self._vendor.apis[CHAT], self.upstream.profile(self.model)
        fields = {
            "model": self.model,
            **api.requests.question(instructions, text, max_tokens, profile),
        }
        with suppress(ApiError):
            [choice, *_] = await self._vendor.call(self.upstream, api, self.model, fields)
            return choice.text if choice.end == "finished" else None
        return None


async def check(
    config: Config,
    app: str | None,
    cases: Sequence[Line],
    key: str | None,
    warn: Callable[[int, str], None],
) -> list[dict[str, Any]]:
    """A failure of the direct call raises, since nothing can be judged without it."""
    async with open_session() as http:
        vendor, results = Vendor(http, key), []
        simulator = Simulator(config, app, functools.partial(LiveModelClient, vendor))
        upstreams = [simulator.upstreams.serving(case.last.model) for case in cases]
        if key and len({each.name for each in upstreams if not each.settings.api_key}) > 1:
            raise bad_request("The cases go to several upstreams, which cannot share one key.")
        for case, upstream in zip(cases, upstreams, strict=True):
            direct = await vendor.answer(upstream, case.api, case.last)
            context = (await send_in_turn(simulator, case))[-1].context
            try:
                ours = await _answer_with_policies(vendor, upstream, case, simulator, context)
            except ApiError as error:
                warn(case.number, str(error))
                ours = []
            is_met = expected_of(case).is_met_by
            passes = {"direct": is_met(direct[0]), "with_policies": any(map(is_met, ours[:1]))}
            results.append({"line": case.number, **passes, "policies": list(context.acted)})
        return results


async def _answer_with_policies(
    vendor: Vendor, upstream: Upstream, case: Line, simulator: Simulator, context: PolicyContext
) -> Sequence[Choice]:
    if context.ending:
        return [Choice(context.ending.answer or "")]
    given = await vendor.answer(upstream, case.api, context.prompt)
    for number in range(1, MAX_ROUNDS + 1):
        if not context.own_tool or not (calls := calls_of(context.own_tool[1], given)):
            break
        await simulator.chain_of(case).serve_tool(context, ToolRound(calls, number == MAX_ROUNDS))
        given = await vendor.answer(upstream, case.api, context.prompt)
    return (await chain.review(context, given, can_edit=True))[0]
