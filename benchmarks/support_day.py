"""A support desk's day, direct and through the `support` app: `python -m benchmarks.support_day`.

The day is synthetic. Of its customers, 35% ask one canned question, 35% make one remark of
chit-chat, and 30% talk about their orders. Every conversation is sent turn by turn from its first
message, among the others, and holds the replies that it really got.

The model's replies are as long with the proxy as without, and it never calls the recall tool.
Summaries are paid for.
"""

import asyncio
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import aiohttp

from benchmarks.samples import lines_of
from tokenweir.config.loader import load_config
from tokenweir.config.model import Config
from tokenweir.demo.vendor import SimulatedVendor, filler, on_loopback
from tokenweir.http import headers
from tokenweir.server.app import PROXY, create_app
from tokenweir_policies.core.costs import CacheRules, ModelInfo, Price
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.languages import has_chinese

CUSTOMERS, LONG_SHARE, LONG_TOKENS = 1000, 0.1, 4500
OPENS_AT, OPEN_SECONDS = 1_800_000_000, 12 * 3600
CANNED_TOKENS, CHIT_CHAT_TOKENS, SUMMARY_TOKENS = 25, 40, 300
CLOSINGS = ("thanks", "goodbye")
PRICES = {
    "strong": {"input": 2, "cached_input": 0.1, "cache_write": 2.5, "output": 10},
    "cheap": {"input": 0.1, "cached_input": 0.01, "cache_write": 0.125, "output": 0.5},
}
SYSTEM = (
    "You are the support assistant of an online shop for household goods. Be polite and accurate. "
    "Help with orders, deliveries, returns and payments, in the customer's language. Never promise "
    "a refund that the shop's policy does not allow, and hand over to a person when asked."
)
GOODS = ["kettle", "desk lamp", "blender", "wool blanket", "frying pan", "bookshelf", "rice cooker"]
ASKS = {
    "en": [
        "I am writing about the {item} again. The box was dented. What are my options?",
        "Could you explain how the warranty works for the {item}, and who pays for the shipping?",
        "The tracking page has not changed for days, and I need the {item} before the weekend.",
    ],
    "zh": [
        "我想再问一下{item}的事，外包装有点压坏了，请问可以怎么处理？",
        "{item}的保修是怎么算的，寄回去的运费由谁承担？",
        "物流信息好几天没更新了，我周末之前要用{item}。",
    ],
}
ANSWERS = {
    "en": "I am sorry for the trouble with your {item}. We can send a replacement or take it back, "
    "and in either case the shop pays for the shipping. Keep the packaging until the courier has "
    "collected it, and take a few photos in good light so that the warehouse can see the damage.",
    "zh": "很抱歉给您带来不便。关于{item}，我们可以为您换货或者退货，来回运费都由商家承担。"
    "请在快递员上门之前保留好原包装，并拍几张清晰的照片，方便仓库核实情况后尽快为您处理。",
}
MENTIONS = {"en": " It is order {order}.", "zh": "订单号是{order}。"}
QUERIES = {"en": "Where is order {order} now?", "zh": "订单{order}现在到哪里了？"}


class Turn(NamedTuple):
    time: float
    customer: int
    asked: str
    reply: str
    """What the model says, if it is asked."""


class Figures(NamedTuple):
    cost: int
    canned: int
    routed: int
    lost: int
    """User messages that a request held and its forwarded prompt did not hold whole."""


def message(role, text):
    return {"role": role, "content": text}


def order_talk(rng, closings):
    """What one customer says about their orders, each with the model's reply."""
    language, is_long = rng.choice(["en", "zh"]), rng.random() < LONG_SHARE
    exchanges, tokens, length = [], 0, rng.randint(2, 8)
    while tokens < LONG_TOKENS if is_long else len(exchanges) < length:
        item, order = rng.choice(GOODS), f"SO{rng.randrange(10**9, 10**10)}"
        asked = rng.choice([*ASKS[language], QUERIES[language]])
        if "{order}" not in asked and rng.random() < 0.25:
            asked += MENTIONS[language]
        exchanges.append(
            (asked.format(item=item, order=order), ANSWERS[language].format(item=item))
        )
        tokens += sum(count_tokens(text) + 4 for text in exchanges[-1])
    if rng.random() < 0.5:
        in_language = [text for text in closings if has_chinese(text) == (language == "zh")]
        exchanges.append((rng.choice(in_language), filler(CANNED_TOKENS)))
    return exchanges


def day():
    """Every turn, in the order of its arrival."""
    rng, canned = random.Random(1), [line.split("\t") for line in lines_of("desk_canned")]
    questions = [text for intent, text in canned if intent not in CLOSINGS]
    closings = [text for intent, text in canned if intent in CLOSINGS]
    brief, remarks = CUSTOMERS * 35 // 100, lines_of("desk_chitchat")
    talks = [[(text, filler(CANNED_TOKENS))] for text in rng.choices(questions, k=brief)]
    talks += [[(text, filler(CHIT_CHAT_TOKENS))] for text in rng.choices(remarks, k=brief)]
    talks += [order_talk(rng, closings) for _ in range(CUSTOMERS - 2 * brief)]
    turns = []
    for customer, talk in enumerate(talks):
        time = OPENS_AT + rng.uniform(0, OPEN_SECONDS)
        for asked, reply in talk:
            turns.append(Turn(time, customer, asked, reply))
            time += rng.uniform(20, 90)
    return sorted(turns)


def support_app():
    """The shipped app, given every other canned question as an example."""
    answers = {}
    for intent, text in (line.split("\t") for line in lines_of("desk_canned")[::2]):
        answers.setdefault(intent, {"examples": [], "reply": "A canned reply."})["examples"].append(
            text
        )
    shipped = load_config(Path(__file__).parents[1] / "config.yaml").apps["support"]
    return shipped.model_dump(exclude_unset=True) | {"policies": {"intents": {"answers": answers}}}


def lost_in(prompt, messages):
    """The places of the user messages that did not arrive whole and in order."""
    arrived, start = [each.text for each in prompt.messages if each.role == "user"], 0
    for place, each in enumerate(messages):
        if each["role"] == "user":
            later = range(start, len(arrived))
            found = next((at for at in later if each["content"] in arrived[at]), None)
            if found is None:
                yield place
            else:
                start = found + 1


async def replay(turns, cache, mode):
    entries, prompts, conversations, turn = [], [], {}, turns[0]
    canned, routed, lost = 0, 0, set()

    def write(prompt):
        if "running record" in prompt.messages[0].text:
            return filler(SUMMARY_TOKENS)
        prompts.append(prompt)
        return turn.reply

    def clock():
        return turn.time

    vendor = SimulatedVendor(dict.fromkeys(PRICES, CacheRules(cache)), write, clock)
    with tempfile.TemporaryDirectory() as folder:
        async with on_loopback(vendor.app()) as vendor_url:
            upstream = {
                "base_url": f"{vendor_url}/v1",
                "cheap_model": "cheap",
                "prompt_cache": cache,
            }
            config = Config(
                upstreams={"simulated": upstream},
                prices=PRICES,
                apps={"support": support_app()},
                mode=mode,
                data_dir=folder,
                log_requests=False,
            )
            app = create_app(config, sinks=(entries.append,), clock=clock)
            async with on_loopback(app) as url, aiohttp.ClientSession(url) as http:
                for turn in turns:
                    messages = conversations.setdefault(turn.customer, [message("system", SYSTEM)])
                    messages.append(message("user", turn.asked))
                    # Each request names its customer, so that dedupe earns nothing here.
                    body = {"model": "strong", "messages": messages, "user": str(turn.customer)}
                    async with http.post("/apps/support/v1/chat/completions", json=body) as reply:
                        reply.raise_for_status()
                        said = (await reply.json())["choices"][0]["message"]["content"]
                    if "intents" in reply.headers.get(headers.POLICIES, ""):
                        canned += 1
                    else:
                        prompt = prompts.pop()
                        routed += prompt.model == "cheap"
                        lost.update((turn.customer, place) for place in lost_in(prompt, messages))
                    messages.append(message("assistant", said))
                    if jobs := app[PROXY].services.jobs.running:
                        await asyncio.wait(jobs)
    tariffs = {m: ModelInfo(Price.per_million(**p), CacheRules(cache)) for m, p in PRICES.items()}
    cost = sum(tariffs[e.served_model].bill(e.usage) for e in entries if e.served_model)
    return Figures(cost, canned, routed, len(lost))


async def main():
    turns = day()
    print(f"{CUSTOMERS:,} customers send {len(turns):,} requests.\n")
    print("| Cache | Direct bill | Bill saved | Canned | Routed | User messages lost |")
    print("|---|---|---|---|---|---|")
    for cache in ("none", "automatic", "markers"):
        direct, ours = await replay(turns, cache, "off"), await replay(turns, cache, "enforce")
        print(
            f"| `{cache}` | ${direct.cost / 1e9:.2f} | {1 - ours.cost / direct.cost:.1%} "
            f"| {ours.canned / len(turns):.1%} | {ours.routed / len(turns):.1%} | {ours.lost} |"
        )


if __name__ == "__main__":
    asyncio.run(main())
