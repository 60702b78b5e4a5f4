"""The speed of `replay`, and a holdout's coverage: `python -m benchmarks.forecasts`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import show
from tests.support.cohorts import coverage
from tests.support.messages import chat, requests_of
from tests.support.vendor import completion

TURNS, WORDS = 24, 110  # requests of 20 KB on average


def conversations(count):
    for seed in range(count // TURNS):
        yield {"model": "gpt-6.2-sol", "messages": chat(TURNS, WORDS, seed)}


def pairs(count):
    for whole in conversations(count):
        for asked in requests_of(whole["messages"]):
            reply = completion(whole["messages"][len(asked)]["content"])
            yield {"request": whole | {"messages": asked}, "response": reply}


def never_seen(count):
    for seed in range(count):
        yield {"request": {"model": "gpt-6.2-sol", "messages": chat(TURNS // 2, WORDS, seed)[:-1]}}


def replay(log):
    """Seconds, start-up included, and the peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tokenweir", "replay", log.name]
    process = subprocess.Popen(command, cwd=log.parent, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    print("| Log | Requests | Seconds | Requests/s | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        for kind, counts in (
            (conversations, (9600, 96_000)),
            (pairs, (9600, 96_000)),
            (never_seen, (9600,)),
        ):
            for count in counts:
                with log.open("w") as file:
                    file.writelines(json.dumps(line) + "\n" for line in kind(count))
                seconds, memory = replay(log)
                show(kind.__name__, count, f"{seconds:.1f}", round(count / seconds), round(memory))
    print("\n| Conversations | Held out | Spread of costs | Covered |\n|---|---|---|---|")
    for count, percent, spread in (
        (1000, 10, 0.5),
        (1000, 10, 1),
        (1000, 10, 1.5),
        (1000, 10, 2.5),
    ):
        show(count, f"{percent}%", spread, f"{coverage(1000, count, percent, 0.3, spread):.1%}")


if __name__ == "__main__":
    main()
