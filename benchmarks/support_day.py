"""A support desk's day, direct and through the `support` app: `python -m benchmarks.support_day`.

The day is synthetic: 35% canned questions, 35% chit-chat, and 30% order queries that bring 4,500
tokens of history. Replies are as long with the proxy as without, and summaries are paid for.

It is run twice. In one day every canned question opens a conversation of its own. In the other,
thanks and goodbyes end a customer's conversation, and so bring its history.
"""

import asyncio
import random
import tempfile
from pathlib import Path

import aiohttp

from benchmarks.samples import lines_of
from tokenweir.config.loader import load_config
from tokenweir.config.model import Config
from tokenweir.demo.vendor import SimulatedVendor, filler, on_loopback
from tokenweir.server.app import create_app
from tokenweir_policies.core.costs import CacheRules, ModelInfo, Price
from tokenweir_policies.core.tokens import count_tokens

REQUESTS, HISTORY_TOKENS, QUERIES_PER_CUSTOMER = 1000, 4500, 3
REPLY_TOKENS = {"canned": 25, "chit-chat": 40, "order": 90, "summary": 120}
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


def message(role, text):
    return {"role": role, "content": text}


def customer(rng):
    """The requests of one customer, each with the order numbers that it must keep."""
    language = rng.choice(["en", "zh"])
    orders = [f"SO{rng.randrange(10**9, 10**10)}" for _ in range(4)]
    messages, unmentioned, tokens = [message("system", SYSTEM)], list(orders), 0
    while tokens < HISTORY_TOKENS:
        item = rng.choice(GOODS)
        asked = rng.choice(ASKS[language]).format(item=item)
        if unmentioned and rng.random() < 0.25:
            asked += MENTIONS[language].format(order=unmentioned.pop())
        messages += [
            message("user", asked),
            message("assistant", ANSWERS[language].format(item=item)),
        ]
        tokens += sum(count_tokens(each["content"]) + 4 for each in messages[-2:])
    known = [order for order in orders if order not in unmentioned]
    for _ in range(QUERIES_PER_CUSTOMER):
        messages.append(message("user", QUERIES[language].format(order=rng.choice(known))))
        yield "order", list(messages), known
        messages.append(message("assistant", filler(REPLY_TOKENS["order"])))


def day(closes_conversations):
    rng, opening = random.Random(1), [message("system", SYSTEM)]
    canned = rng.choices(lines_of("desk_canned"), k=REQUESTS * 35 // 100)
    chat = rng.choices(lines_of("desk_chitchat"), k=REQUESTS * 35 // 100)
    orders = [list(customer(rng)) for _ in range(REQUESTS * 30 // 100 // QUERIES_PER_CUSTOMER)]
    visits = [[("chit-chat", [*opening, message("user", text)], [])] for text in chat]
    unclosed = list(orders) if closes_conversations else []
    for intent, text in (line.split("\t") for line in canned):
        if intent in ("thanks", "goodbye") and unclosed:
            visit = unclosed.pop()
            history = [*visit[-1][1], message("assistant", filler(REPLY_TOKENS["order"]))]
            visit.append(("canned", [*history, message("user", text)], []))
        else:
            visits.append([("canned", [*opening, message("user", text)], [])])
    visits += orders
    rng.shuffle(visits)
    return [request for visit in visits for request in visit]


def support_app():
    """The shipped app, given every other canned question as an example."""
    answers = {}
    for intent, text in (line.split("\t") for line in lines_of("desk_canned")[::2]):
        answers.setdefault(intent, {"examples": [], "reply": "A canned reply."})["examples"].append(
            text
        )
    shipped = load_config(Path(__file__).parents[1] / "config.yaml").apps["support"]
    return shipped.model_dump(exclude_unset=True) | {"policies": {"intents": {"answers": answers}}}


async def bill(requests, cache, mode):
    """The day's cost, the largest order query as forwarded, and the order numbers lost."""
    entries, prompts, kind = [], [], ""

    def write(prompt):
        is_summary = "running record" in prompt.messages[0].text
        if not is_summary:
            prompts.append(prompt)
        return filler(REPLY_TOKENS["summary" if is_summary else kind])

    vendor = SimulatedVendor(dict.fromkeys(PRICES, CacheRules(cache)), write)
    largest = lost = 0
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
            proxy = on_loopback(create_app(config, sinks=(entries.append,)))
            async with proxy as url, aiohttp.ClientSession(url) as http:
                for number, (kind, messages, orders) in enumerate(requests):
                    # Each request names its own user, so that dedupe earns nothing here.
                    body = {"model": "strong", "messages": messages, "user": str(number)}
                    async with http.post("/apps/support/v1/chat/completions", json=body) as reply:
                        reply.raise_for_status()
                    if kind == "order":
                        text = " ".join(each.text for each in prompts[-1].messages)
                        largest = max(largest, prompts[-1].tokens)
                        lost += sum(order not in text for order in orders)
                        await asyncio.sleep(0.01)
    tariffs = {m: ModelInfo(Price.per_million(**p), CacheRules(cache)) for m, p in PRICES.items()}
    cost = sum(tariffs[e.served_model].bill(e.usage) for e in entries if e.served_model)
    return cost, largest, lost


async def main():
    print("| Thanks and goodbyes | Cache | Bill saved | Largest order query | Numbers lost |")
    print("|---|---|---|---|---|")
    for label, requests in (("stand alone", day(False)), ("end a conversation", day(True))):
        for cache in ("none", "automatic", "markers"):
            direct, _, _ = await bill(requests, cache, "off")
            cost, largest, lost = await bill(requests, cache, "enforce")
            print(f"| {label} | `{cache}` | {1 - cost / direct:.1%} | {largest} | {lost} |")


if __name__ == "__main__":
    asyncio.run(main())
