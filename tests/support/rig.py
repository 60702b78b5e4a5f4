"""Runs the policy chain with a fake clock, store and helper model."""

import json
from collections import Counter

from tests.support.cache_bills import CachingVendor, tokens_in
from tests.support.messages import requests_of
from tokenweir.apis.chat.requests import ChatDialect
from tokenweir.apis.raw_json import encode, split_body
from tokenweir.config.model import Config
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.context import PolicyContext, RequestInfo
from tokenweir_policies.core.conversation import Choice
from tokenweir_policies.core.costs import CacheRules, ModelInfo, Price, Usage
from tokenweir_policies.core.traits import ModelTraits
from tokenweir_policies.engine.chain import review
from tokenweir_policies.engine.memory import commit, learn
from tokenweir_policies.engine.savings import saving

SUMMARY = "They spoke about gardens and travel."
STRONG, CHEAP = Price.per_million(2, 0.1, 2.5, 10), Price.per_million(0.1, 0.01, 0.125, 0.5)
LONG_WRITES = {"cache_write_1h_tokens": 2}
DIALECT = ChatDialect()


class Rig:
    def __init__(self, cache="none", **policies):
        self.now = 1_800_000_000.0
        rules, traits = CacheRules(cache), ModelTraits()
        if cache == "breakpoints":
            rules = CacheRules(can_be_skipped=True, takes_breakpoints=True)
            traits = ModelTraits(takes_later_system=True)
        self.strong, self.model_info = (
            ModelInfo(price, rules, traits=traits, long_write_multipliers=LONG_WRITES)
            for price in (STRONG, CHEAP)
        )
        self.vendor, self.direct = (CachingVendor(cache, rules.lifetime_seconds) for _ in range(2))
        self.spent = self.cost = self.direct_cost = self.claimed = 0
        self.store = EmbeddedStore(None, max_bytes=2**28, idle_seconds=86_400, clock=self.clock)
        self.summary, self.asked = SUMMARY, []
        self.events, self.failures = Counter(), []
        self.runs_jobs, self.jobs, self.tolerates_failures = True, [], False
        self.cheap_model = "cheap"
        self.configure(**policies)

    def configure(self, app=None, **policies):
        upstreams = {"u": {"base_url": "http://127.0.0.1"}}
        config = Config(upstreams=upstreams, apps={"app": {"policies": policies, **(app or {})}})
        self.chain = config.chain_for("app")

    def model_info_of(self, model):
        return self.model_info if model == "cheap" else self.strong

    def clock(self):
        return self.now

    def event(self, policy, name):
        self.events[name] += 1

    def failure(self, policy, error):
        if not self.tolerates_failures:
            raise error
        self.failures.append(policy)

    async def ask(self, policy, instructions, text, max_tokens):
        self.asked.append(text)
        cost = self.model_info.bill(Usage(tokens_in(instructions + text), output=max_tokens // 2))
        self.cost, self.claimed = self.cost + cost, self.claimed - cost
        self.spent += cost
        return self.summary

    async def context_for(self, messages, scope=b"caller", **fields):
        body = json.dumps({"model": "strong", "messages": messages, **fields}).encode()
        conversation = await DIALECT.read(split_body(body).fields)
        return PolicyContext(
            scope, conversation, self.strong, self.now, self.store, self, self, RequestInfo(body)
        )

    async def send(self, messages, skip=(), **fields):
        """The messages that would reach the vendor."""
        self.now += 5
        self.context = await self.context_for(messages, **fields)
        await self.chain.run(self.context, frozenset(skip))
        self.jobs += commit(self.context)
        while self.runs_jobs and self.jobs:
            await self.jobs.pop()()
        return self._written()

    async def bill(self, messages, output=50, **fields):
        """Like `send`, and the policies then learn what the vendor charged."""
        sent = await self.send(messages, **fields)
        await self.settle(self.context, self.vendor.usage(self.sent, self.now, output))
        return sent

    async def settle(self, context, usage):
        given = json.loads(context.request_info.body)
        self.usage, cost = usage, self.strong.bill(usage)
        self.cost += cost
        self.direct_cost += self.strong.bill(self.direct.usage(given, self.now, usage.output))
        baseline, self.saved = saving(context, usage, cost)
        self.claimed += baseline - cost
        await learn(context, usage, cost, self.saved)

    @property
    def percent_saved(self):
        return 100 * (1 - self.cost / self.direct_cost)

    @property
    def percent_claimed(self):
        return 100 * self.claimed / (self.cost + self.claimed)

    async def call_own_tool(self, tool_round):
        """The messages of the next call, after the model has called a policy's tool."""
        await self.chain.serve_tool(self.context, tool_round)
        commit(self.context)
        return self._written()

    def _written(self):
        self.sent = json.loads(encode(DIALECT.write(self.context.prompt, Profile())))
        return self.sent["messages"]

    @property
    def answer(self):
        """What the last request was answered locally, if it was."""
        return next((c.answer for c in self.context.decisions.values() if c.ends_request), None)

    async def reply(self, *choice, can_edit=True, **named):
        """What the client gets of a model's reply to the last request, and the flags on it."""
        [got], verdicts = await review(self.context, [Choice(*choice, **named)], can_edit=can_edit)
        return got, [verdict.flag for verdict in verdicts.values()]

    async def play(self, messages, **fields):
        """Sends a conversation turn by turn, and returns every prompt forwarded."""
        return [await self.send(request, **fields) for request in requests_of(messages)]
