"""A vendor with two models that label tickets, and agree as often as a test says."""

import json
import random
import re

from aiohttp import web

from tests.support.messages import system, user
from tests.support.vendor import completion, respond

LABELS = ("billing", "delivery", "returns", "account")
TRIAL = {"models": ["cheap"], "daily_usd": 5, "switch": True}


def ticket(task, number):
    rules = f"You work on {task}. Label each ticket with its topic. Answer with one word."
    return [system(rules), user(f"Ticket {number} says that something is wrong.")]


class TwoModels:
    def __init__(self, **agreement):
        """The chance that the cheap model agrees, by task."""
        self.agreement, self.statuses = agreement, {}

    def truth(self, task, number):
        return LABELS[number % len(LABELS)]

    def text(self, body):
        said = json.dumps(body["messages"])
        task, number = re.search(r"work on (\w+).*?Ticket (\d+)", said).groups()
        is_wrong = random.Random(f"{task} {number}").random() >= self.agreement[task]
        return "other" if body["model"] == "cheap" and is_wrong else self.truth(task, int(number))

    async def answer(self, request, body):
        if status := self.statuses.get(body["model"]):
            return web.json_response({"error": {"message": "no"}}, status=status)
        if body.get("stream"):
            return await respond(request, body, self.text(body))
        usage = {"prompt_tokens": 200, "completion_tokens": 10}
        return web.json_response(completion(self.text(body), usage, model=body["model"]))


async def label(proxy, task, numbers, **fields):
    """The model that answered each ticket."""
    models = []
    for number in numbers:
        response = await proxy.chat(ticket(task, number), **fields)
        models.append((await response.json())["model"])
        await proxy.settle()
    return models


def tasks_of(proxy):
    return sorted(
        proxy.services.trials.tasks.get("default", {}).values(), key=lambda t: -t.requests
    )
