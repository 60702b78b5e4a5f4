"""Runs the policy chain with a fake clock, store and helper model."""

import json
from collections import Counter

from tests.support.messages import requests_of
from tokenweir.apis.chat.requests import ChatDialect
from tokenweir.apis.raw_json import encode, split_body
from tokenweir.config.model import Config
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.conversation import Choice
from tokenweir_policies.core.costs import CacheRules, ModelInfo, Price
from tokenweir_policies.core.policy import PolicyContext, RequestInfo
from tokenweir_policies.engine.chain import commit, review

SUMMARY = "They spoke about gardens and travel."
STRONG, CHEAP = Price.per_million(2, 0.1, 2.5, 10), Price.per_million(0.1, 0.01, 0.125, 0.5)
DIALECT = ChatDialect()


class Rig:
    def __init__(self, cache="none", **policies):
        self.now = 1_800_000_000.0
        self.strong, self.model_info = (ModelInfo(p, CacheRules(cache)) for p in (STRONG, CHEAP))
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
