"""A loopback Chat Completions server that writes filler, and bills it as a vendor would."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web

from tokenweir.apis.chat.replies import ChatReplies, serialize_usage
from tokenweir.apis.chat.requests import ChatDialect
from tokenweir.apis.events import EVENT_STREAM
from tokenweir.apis.raw_json import encode, split_body
from tokenweir.apis.values import parse
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import CacheRules
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.engine.cache_model import SimulatedCache

FILLER = "This is a simulated reply."


def filler(tokens: int) -> str:
    return FILLER + " text" * max(0, tokens - count_tokens(FILLER))


class SimulatedVendor:
    def __init__(
        self,
        caches: Mapping[str, CacheRules],
        write: Callable[[Conversation], str],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`caches` is by model, and `write` gives the reply to a prompt."""
        self._caches, self._write, self._clock = caches, write, clock
        self._requests, self._replies, self._cache = ChatDialect(), ChatReplies(), SimulatedCache()

    async def _answer(self, request: web.Request) -> web.Response:
        prompt = await self._requests.read(split_body(await request.read()).fields)
        text, cache = self._write(prompt), self._caches.get(prompt.model, CacheRules("none"))
        usage = self._cache.usage(prompt, cache, self._clock(), count_tokens(text))
        reply = parse(self._replies.compose(prompt, text))
        reply["usage"] = serialize_usage(usage)
        if prompt.options.is_stream:
            events = self._replies.to_events(prompt, encode(reply))
            return web.Response(body=events, content_type=EVENT_STREAM)
        return web.Response(body=encode(reply), content_type="application/json")

    def app(self) -> web.Application:
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._answer)
        return app


@asynccontextmanager
async def on_loopback(app: web.Application) -> AsyncIterator[str]:
    """Serves `app` on a free port, and gives its URL."""
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
