"""Each feature, at a usual size and at ten times that: `python -m benchmarks.features`."""

import json
import statistics
import threading
import time
import urllib.request

from benchmarks.rig import MODEL, Rig, history_of, request_of, show, show_head
from tests.support.claude import as_messages, with_own_marker
from tests.support.messages import WORDS, calling, chat, orders, requests_of, result, user

CHAT, SIZE = "/v1/chat/completions", 40_000


def never_seen(size):
    messages = [m | {"content": f"UNIQUE {m['content']}"} for m in history_of(size)]
    return {"model": MODEL, "messages": [*messages, user("And then?")]}


def tool_result(size):
    records = [each | {"batch": "UNIQUE"} for each in orders(size // 130)]
    return {
        "model": MODEL,
        "messages": [user("List them."), calling("list_orders"), result(records)],
    }


def as_responses(size):
    return {"model": MODEL, "input": request_of(size)["messages"]}


def as_claude(size):
    return as_messages(request_of(size)["messages"], model="claude-sonnet-5-6")


def as_agent(size):
    return with_own_marker(as_claude(size))


CASES = {
    "A history seen before": (CHAT, request_of),
    "A history never seen": (CHAT, never_seen),
    "A tool result never seen": (CHAT, tool_result),
    "`support`, with 1,000 intents": (f"/apps/support{CHAT}", request_of),
    "Responses": ("/v1/responses", as_responses),
    "Translated for Anthropic": (CHAT, lambda size: request_of(size, model="claude-sonnet-5-6")),
    "Messages, with markers placed": ("/v1/messages", as_claude),
    "Messages, from an agent with `keep_warm`": ("/apps/coding/v1/messages", as_agent),
    "With breakpoints": (CHAT, lambda size: request_of(size, model="gpt-6.2-sol")),
    "With a budget and rate limits": (f"/apps/limited{CHAT}", request_of),
    "Embeddings": (
        "/v1/embeddings",
        lambda size: {"model": MODEL, "input": "UNIQUE " * (size // 13)},
    ),
}


def settings_for(vendor):
    topics = [f"{a} {b} {c}" for a in WORDS[:10] for b in WORDS[10:20] for c in WORDS[15:]]
    answers = {
        topic: {"examples": [f"where is the {topic}", f"how do i find a {topic}"], "reply": "Here."}
        for topic in topics
    }
    limits = {"requests_per_minute": 10**9, "tokens_per_minute": 10**12}
    return {
        "upstreams": {
            "mock": {"base_url": f"{vendor}/v1", "cheap_model": "gpt-4o-mini"},
            "openai": {"base_url": f"{vendor}/v1", "vendor": "openai", "models": ["gpt-6*"]},
            "claude": {"base_url": vendor, "kind": "anthropic", "models": ["claude*"]},
        },
        "apps": {
            "coding": {"preset": "coding"},
            "support": {"preset": "support", "policies": {"intents": {"answers": answers}}},
            "limited": {"budget": {"daily_usd": 10**6}, "limits": limits},
        },
    }


def micros_a_request(rig, proxy, path, body):
    rig.load(proxy, body, 1, 4, path)
    return round(1e6 / rig.load(proxy, body, 2, 8, path).per_second)


def micros_a_turn(proxy, size):
    """Over the last fifth of a conversation that grows to `size`."""
    spent = []
    for seed in range(max(1, 10 * SIZE // size)):
        bodies = [
            {"model": MODEL, "messages": asked}
            for asked in requests_of(chat(size // 1450, seed=(size, seed)))
        ]
        for body in bodies[: -len(bodies) // 5]:
            post(proxy.url + CHAT, body)
        spent += [post(proxy.url + CHAT, body) for body in bodies[-len(bodies) // 5 :]]
    return round(statistics.mean(spent) * 1e6)


def post(url, body):
    data, start = json.dumps(body).encode(), time.perf_counter()
    with urllib.request.urlopen(url, data) as response:
        response.read()
    return time.perf_counter() - start


def main():
    with Rig() as rig:
        proxy = rig.tokenweir(**settings_for(rig.vendor.url))
        show_head("µs a request", "40 KB", "400 KB")
        for label, (path, body_of) in CASES.items():
            show(
                label, *(micros_a_request(rig, proxy, path, body_of(n)) for n in (SIZE, 10 * SIZE))
            )
        show(
            "A growing conversation, one at a time",
            *(micros_a_turn(proxy, n) for n in (SIZE, 10 * SIZE)),
        )
        canned = {
            "model": MODEL,
            "messages": [user("where is the garden pocket castle")],
            "user": "UNIQUE",
        }
        show(
            "A canned answer, of 1,000",
            micros_a_request(rig, proxy, f"/apps/support{CHAT}", canned),
            "",
        )
        show_head(
            "Small requests, while never-seen 4 MB ones arrive",
            "Median, ms",
            "p99, ms",
            "Large ones/s",
        )
        for label, body in (
            ("Histories", never_seen(4 * 10**6)),
            ("Tool results", tool_result(4 * 10**6)),
        ):
            large = []
            thread = threading.Thread(
                target=lambda b=body, to=large: to.append(rig.load(proxy, b, 6, 1))
            )
            thread.start()
            small = rig.load(proxy, request_of(300), 6, 1)
            thread.join()
            show(
                label, f"{small.median_ms:.1f}", f"{small.p99_ms:.1f}", f"{large[0].per_second:.1f}"
            )
        print(f"\nMemory at the end: {proxy.megabytes():.0f} MB")


if __name__ == "__main__":
    main()
