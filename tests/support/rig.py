"""Runs the policy chain with a fake clock, store and helper model."""

import json
from collections import Counter

from tests.support.messages import requests_of
from tokenweir.config.model import Config
from tokenweir.dialects.chat import ChatDialect
from tokenweir.dialects.wire import encode, split_body
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir_policies.chain import Chain, commit
from tokenweir_policies.contract import Turn
from tokenweir_policies.costs import Price, PromptCache, Tariff

SUMMARY = "They spoke about gardens and travel."
STRONG, CHEAP = Price.per_million(2, 0.1, 2.5, 10), Price.per_million(0.1, 0.01, 0.125, 0.5)
DIALECT = ChatDialect()


class Rig:
    def __init__(self, cache="none", **policies):
        self.now = 1_800_000_000.0
        self.strong, self.tariff = (Tariff(p, PromptCache(cache)) for p in (STRONG, CHEAP))
        self.store = EmbeddedStore(None, max_bytes=2**28, idle_seconds=86_400, clock=self.clock)
        self.summary, self.asked = SUMMARY, []
        self.events, self.failures = Counter(), []
        self.runs_jobs, self.jobs, self.tolerates_failures = True, [], False
        self.configure(**policies)

    def configure(self, **policies):
        config = Config(upstreams={"u": {"base_url": "http://127.0.0.1"}}, policies=policies)
        self.chain = Chain(config.policies_for("default"))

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

    async def turn_for(self, messages, scope=b"caller", **fields):
        body = json.dumps({"model": "strong", "messages": messages, **fields}).encode()
        conversation = await DIALECT.read(split_body(body).fields)
        return Turn(scope, conversation, self.strong, self.now, self.store, self, self)

    async def send(self, messages, skip=(), **fields):
        """The messages that would reach the vendor."""
        self.now += 5
        self.turn = await self.turn_for(messages, **fields)
        await self.chain.run(self.turn, skip)
        self.jobs += commit(self.turn)
        while self.runs_jobs and self.jobs:
            await self.jobs.pop()()
        self.sent = json.loads(encode(DIALECT.write(self.turn.prompt)))
        return self.sent["messages"]

    async def play(self, messages, **fields):
        """Sends a conversation turn by turn, and returns every prompt forwarded."""
        return [await self.send(request, **fields) for request in requests_of(messages)]
