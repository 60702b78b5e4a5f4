"""The memory that each policy needs, by kind and size of text: `python -m benchmarks.memory`.

Needs Linux. Each case runs in a process of its own, under a cap on its address space.
"""

import asyncio
import json
import multiprocessing
import random
import re
import resource
from pathlib import Path

from benchmarks.rig import show, show_head
from tests.support.messages import assistant, calling, chat, prose, requests_of, result, tool, user
from tests.support.rig import Rig
from tokenweir_policies.core.tokens import encoding
from tokenweir_policies.engine.registry import NAMES

SIZES, CAP_BYTES = (40_000, 400_000, 4_000_000), 2**31
LINES = {
    "prose": lambda n, rng: f"{prose(n, 30)} It cost ${n}.50 on March {n % 28 + 1}.\n\n",
    "logs": lambda n, rng: f'10.0.{n % 250}.7 [04/Jan/2027:10:00:00] "GET /a/b.c/d{n}.html" 200\n',
    "code": lambda n, rng: f"def step_{n}(self, x):\n    return self.table[{n}].get(x.key_{n})\n",
    "CJK": lambda n, rng: "".join(chr(rng.randrange(0x4E00, 0x6000)) for _ in range(30)) + "。",
}
SETTINGS = {
    "none": None,
    "json_guard": {"expect": True, "strip_prose": True},
    "dedupe": {"scope": "all"},
    "intents": {"answers": {"greeting": {"reply": "Hello."}}, "languages": "known"},
    "tools": {"allow": ["search"]},
    "clean": {"user_text": {"collapse_whitespace": True, "strip_emoji": True, "max_chars": 9000}},
    "history": {"keep_results": 0, "min_messages": 4},
    "loop_guard": {"max_repeats": 2},
    "grounding": {"instruct": True},
    "routing": {"patterns": ["^spell"], "with_tools": True},
    "output_cap": {"max_tokens": 500, "prose_only": True, "brevity": True},
    "prompt_cache": {"mode": "enforce"},
}


def text_of(kind, size, seed):
    lines, rng = [], random.Random(seed)
    while size > 0:
        lines.append(LINES[kind](seed * 10**6 + len(lines), rng))
        size -= len(lines[-1].encode())
    return "".join(lines)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


async def play(policy, texts):
    """The text comes as a user's message, a tool's result, an earlier reply and the new reply."""
    own = {policy: SETTINGS[policy]} if SETTINGS[policy] else {}
    rig = Rig(
        "markers" if policy == "prompt_cache" else "none", **dict.fromkeys(NAMES, "off") | own
    )
    pasted, found, said = texts
    messages = [user(pasted), calling("search"), result(found), assistant(said), *chat(4)[1:]]
    messages += [user("What did you say about the garden?"), assistant("")]
    for request in requests_of(messages):
        await rig.send(request, tools=[tool("search"), tool("other")])
    await rig.reply(json.dumps(said)[:-1])


def measure(policy, kind, size):
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    texts = [text_of(kind, size // 3, seed) for seed in (1, 2, 3)]
    before = megabytes("VmRSS")
    asyncio.run(play(policy, texts))
    return megabytes("VmHWM") - before


def main():
    encoding()
    Rig()
    show_head("Peak MB above idle, at 40 KB / 400 KB / 4 MB", *LINES)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for policy in SETTINGS:
            peaks = [[pool.apply(measure, (policy, kind, n)) for n in SIZES] for kind in LINES]
            show(policy, *(" / ".join(f"{peak:.0f}" for peak in each) for each in peaks))


if __name__ == "__main__":
    main()
