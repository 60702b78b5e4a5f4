"""What `trial` moves, saves and loses: `python -m benchmarks.trials FOLDER`.

FOLDER holds `routing_mmlu` as gzipped JSON Lines (prompt, strong_ok, weak_ok, source). The proxy
runs in this process, and the bill is that of its loopback vendor, mirrors and audits included.
"""

import argparse
import asyncio
import contextlib
import gzip
import json
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from benchmarks.rig import show, show_head
from tests.support.messages import system, user
from tests.support.two_models import LABELS
from tests.support.vendor import completion
from tokenweir.config.model import Config
from tokenweir.server.app import PROXY, create_app
from tokenweir_policies.trials.evidence import Call, Sample
from tokenweir_policies.trials.task import Outcome, Rules, Shape, Task, Traffic

PRICES = {"strong": {"input": 2, "output": 10}, "cheap": {"input": 0.1, "output": 0.5}}
DAILY_USD = 1000  # never reached, so the evidence alone decides
LETTERS = "ABCD"
SEEDS, REQUESTS, MAX_AFTER_FALL = 10, 1500, 3000
SIMULATIONS, MAX_SAMPLES = 1000, 5000


class Question(NamedTuple):
    task: str
    text: str
    answers: dict[str, str]
    """By model."""
    right: str


class Run:
    """One proxy and its vendor, with the books of both by task."""

    def __init__(self):
        self.bill, self.direct = Counter(), Counter()
        self.requests, self.moved = Counter(), Counter()
        self.right, self.right_direct = Counter(), Counter()
        self.asked = []

    @contextlib.asynccontextmanager
    async def started(self, min_agreement, seed):
        random.seed(seed)  # the policy's choice of audits
        vendor = web.Application()
        vendor.router.add_post("/v1/chat/completions", self._answer)
        trial = {"models": ["cheap"], "switch": True, "daily_usd": DAILY_USD}
        with tempfile.TemporaryDirectory() as folder:
            async with TestServer(vendor) as server:
                upstream = {"base_url": str(server.make_url("/v1")), "prompt_cache": "none"}
                policies = {"trial": trial | {"min_agreement": min_agreement}}
                config = Config(
                    upstreams={"vendor": upstream},
                    apps={"default": {"policies": policies}},
                    prices=PRICES,
                    data_dir=folder,
                    log_requests=False,
                )
                async with TestClient(TestServer(create_app(config))) as self.client:
                    self.services = self.client.app[PROXY].services
                    yield self

    async def ask(self, question):
        """Waits for the mirror or audit too, and returns the model that answered."""
        task = question.task
        # The number keeps a repeated question from being taken for a template of its own.
        messages = [
            system(f"You answer questions on {task}. Give only the answer."),
            user(f"{len(self.asked)}\n{question.text}"),
        ]
        self.asked.append(question)
        response = await self.client.post(
            "/v1/chat/completions",
            json={"model": "strong", "messages": messages},
            headers={"Authorization": "Bearer benchmark"},
            raise_for_status=True,
        )
        reply = await response.json()
        while self.services.jobs.running:
            await asyncio.wait(self.services.jobs.running)
        self.requests[task] += 1
        self.moved[task] += reply["model"] == "cheap"
        self.direct[task] += cost_of("strong", usage_of(messages))
        self.right[task] += reply["choices"][0]["message"]["content"] == question.right
        self.right_direct[task] += question.answers["strong"] == question.right
        return reply["model"]

    async def _answer(self, request):
        body = await request.json()
        model, usage = body["model"], usage_of(body["messages"])
        question = self.asked[int(body["messages"][-1]["content"].partition("\n")[0])]
        self.bill[question.task] += cost_of(model, usage)
        return web.json_response(completion(question.answers[model], usage, model=model))

    def states(self):
        return Counter(task.state for task in self.services.trials.tasks["default"].values())


def usage_of(messages):
    return {"prompt_tokens": sum(len(m["content"]) for m in messages) // 4, "completion_tokens": 1}


def cost_of(model, usage):
    price = PRICES[model]
    return usage["prompt_tokens"] * price["input"] + usage["completion_tokens"] * price["output"]


def subjects_in(folder):
    """A row says only who was right, so the letters are drawn, and wrong ones independently."""
    draw, subjects = random.Random(0), defaultdict(list)
    with gzip.open(folder / "routing_mmlu.jsonl.gz", "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            subject, right = row["source"].removeprefix("mmlu/"), draw.choice(LETTERS)
            answers = {
                model: right if row[column] else draw.choice(LETTERS.replace(right, ""))
                for model, column in (("strong", "strong_ok"), ("cheap", "weak_ok"))
            }
            subjects[subject].append(Question(subject, row["prompt"], answers, right))
    return subjects


def agreement_of(questions):
    return sum(each.answers["strong"] == each.answers["cheap"] for each in questions) / len(
        questions
    )


async def recorded(subjects, draws):
    draw, once = random.Random(0), [each for rows in subjects.values() for each in rows]
    drawn = [each for rows in subjects.values() for each in draw.choices(rows, k=draws)]
    draw.shuffle(once)
    draw.shuffle(drawn)
    shares = [*map(agreement_of, subjects.values())]
    print(
        f"{len(once):,} rows agree {agreement_of(once):.1%} of the time, and their "
        f"{len(subjects)} subjects {min(shares):.1%} to {max(shares):.1%}."
    )
    show_head(
        "Traffic", "`min_agreement`", "Subjects moved", "Bill saved", "Accuracy", "Points lost",
        "Tasks at the end",
    )  # fmt: skip
    moves = []
    for label, questions in (("Each row once", once), (f"{draws:,} draws a subject", drawn)):
        for mark in (0.95, 0.8):
            async with Run().started(mark, seed=0) as run:
                for question in questions:
                    await run.ask(question)
                states = ", ".join(f"{n} {state}" for state, n in sorted(run.states().items()))
            before, after = (
                each.total() / len(questions) for each in (run.right_direct, run.right)
            )
            saved = 1 - run.bill.total() / run.direct.total()
            accuracy, lost = f"{before:.2%} to {after:.2%}", f"{100 * (before - after):.2f}"
            show(label, mark, len(+run.moved), f"{saved:.1%}", accuracy, lost, states)
            moves += [(label, mark, run, subject) for subject in sorted(+run.moved)]
    show_head(
        "Traffic", "`min_agreement`", "Subject", "Its rows agree", "Requests moved", "Bill saved",
        "Points lost",
    )  # fmt: skip
    for label, mark, run, subject in moves:
        lost = 100 * (run.right_direct[subject] - run.right[subject]) / run.requests[subject]
        agreement, saved = (
            agreement_of(subjects[subject]),
            1 - run.bill[subject] / run.direct[subject],
        )
        show(
            label,
            mark,
            subject,
            f"{agreement:.1%}",
            run.moved[subject],
            f"{saved:.1%}",
            f"{lost:.1f}",
        )


def ticket(task, agreement, draw):
    right = draw.choice(LABELS)
    answers = {"strong": right, "cheap": right if draw.random() < agreement else "other"}
    return Question(task, "Something is wrong with my order. " * 20, answers, right)


async def interleaved():
    show_head(
        "Seed", "Saved at 99.5%", "Requests before it moved", "Moved at 88%",
        "Requests until back, at 60%",
    )  # fmt: skip
    for seed in range(SEEDS):
        draw, models = random.Random(f"tickets {seed}"), []
        async with Run().started(0.95, seed) as run:
            for _ in range(REQUESTS):
                models.append(await run.ask(ticket("mail", 0.995, draw)))
                await run.ask(ticket("chat", 0.88, draw))
            saved = 1 - run.bill["mail"] / run.direct["mail"]
            back = f"over {MAX_AFTER_FALL:,}"
            for count in range(MAX_AFTER_FALL):
                if await run.ask(ticket("mail", 0.6, draw)) == "strong":
                    back = count if models[-1] == "cheap" else "it was not moved"
                    break
        first = models.index("cheap") if "cheap" in models else "never"
        show(seed, f"{saved:.1%}", first, run.moved["chat"], back)


def simulated():
    rules, shape = Rules(("cheap",), 0.95, True, False, 0.03), Shape("", "strong", 0, "text", "")
    outcomes = [
        Outcome(
            "cheap", "", 5, False, Sample("", agreed, False, {}, Call(100, 1, 1), Call(5, 1, 1))
        )
        for agreed in (False, True)
    ]
    states = Counter()
    for seed in range(SIMULATIONS):
        task, draw = Task("id", "app", shape, rules, 0), random.Random(seed).random
        task.add_traffic(Traffic(rules, shape, 1, 100, 0, 100), 0)
        while task.state == "trying" and task.evidence.total.samples < MAX_SAMPLES:
            task.add_outcome(outcomes[draw() < 0.949], 0)
        states[task.state] += 1
    show_head("Simulations at 94.9%", "Samples, at most", "Moved", "Rejected", "Still on trial")
    show(SIMULATIONS, MAX_SAMPLES, states["moved"], states["rejected"], states["trying"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=1000, help="a subject; also changes the order")
    parser.add_argument("--only", choices=["recorded", "interleaved", "simulated"])
    options = parser.parse_args()
    if options.only in (None, "recorded"):
        asyncio.run(recorded(subjects_in(options.folder), options.draws))
    if options.only in (None, "interleaved"):
        asyncio.run(interleaved())
    if options.only in (None, "simulated"):
        simulated()


if __name__ == "__main__":
    main()
