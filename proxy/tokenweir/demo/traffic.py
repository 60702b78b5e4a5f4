"""A month of a made-up company's traffic, with a spike that began yesterday."""

import json
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

Message = dict[str, Any]

DAYS = 30
LARGE, SMALL = "demo-large", "demo-small"
SETTINGS: dict[str, Any] = {
    "prices": {
        LARGE: {"input": 8, "cached_input": 0.4, "cache_write": 10, "output": 40},
        SMALL: {"input": 0.1, "cached_input": 0.01, "cache_write": 0.125, "output": 0.5},
    },
    "apps": {
        "support": {"team": "customer-care", "preset": "support", "budget": {"monthly_usd": 15}},
        "order-agent": {"team": "operations"},
        "research-chat": {"team": "product"},
        "contract-review": {"team": "legal", "budget": {"daily_usd": 15, "when_spent": "alert"}},
        "tickets": {
            "team": "back-office",
            "policies": {"trial": {"models": [SMALL], "min_agreement": 0.9, "switch": True}},
            "scenes": {"topic": {}, "urgency": {}},
        },
    },
    "teams": {"operations": {"budget": {"monthly_usd": 120}}},
    "alerts": {"min_requests": 3, "min_usd": 2, "min_tokens": 400_000},
}

_WORDS = "parcel invoice delivery warranty address courier payment refund weekend warehouse".split()
_DESK = (
    "You answer the customers of an online shop, in English or Chinese. Be polite and accurate. "
    "Help with orders, deliveries, returns and payments. Look an order up before you say where it "
    "is. Never promise a refund that the shop's policy does not allow, and hand over to a person "
    "when the customer asks for one."
)
_SMALL_TALK = (
    "Hello!",
    "你好",
    "thanks a lot",
    "are you a bot?",
    "tell me a joke",
    "你喜欢什么颜色",
)
_TOOLS = [
    {"type": "function", "function": {"name": "list_orders", "parameters": {"type": "object"}}}
]


class _TicketTask(NamedTuple):
    scene: str
    days: int
    per_day: int
    labels: tuple[str, ...]
    agreement: float
    """How often the small model gives the large one's label."""

    @property
    def instructions(self) -> str:
        return f"Give the {self.scene} of this ticket, as one of {', '.join(self.labels)}."


_TICKET_TASKS = (
    _TicketTask("topic", DAYS, 6, ("billing", "delivery", "returns", "account", "warranty"), 0.995),
    # It began this week, since a candidate that has failed is tried again after seven days.
    _TicketTask("urgency", 6, 7, ("low", "normal", "high", "critical"), 0.6),
)


class Visit(NamedTuple):
    """One conversation. Each of its assistant messages stands for a request."""

    time: float
    app: str
    scene: str
    messages: list[Message]
    tools: list[Message] | None = None
    earlier: int = 0
    """Messages from before the visit, which stand for no request."""
    pause_seconds: float = 8


def visits(now: float) -> list[Visit]:
    rng, midnight = random.Random(0), now // 86_400 * 86_400
    planned = [
        visit
        for days_ago in range(DAYS)
        for visit in _day(rng, midnight - days_ago * 86_400, is_spike=days_ago <= 1)
    ]
    planned += _tickets(midnight)
    return sorted((visit for visit in planned if visit.time < now), key=lambda visit: visit.time)


def _day(rng: random.Random, midnight: float, *, is_spike: bool) -> Iterator[Visit]:
    is_weekend = midnight // 86_400 % 7 in (2, 3)

    def times(usual: int) -> list[float]:
        count = round(usual * rng.uniform(0.8, 1.2) * (0.6 if is_weekend and not is_spike else 1))
        return [midnight + (at + rng.random()) * 86_400 / count for at in range(count)]

    desk = _message("system", _DESK)
    for time in times(24):
        asked = _message("user", rng.choice(_SMALL_TALK))
        yield Visit(time, "support", "small_talk", [desk, asked, _message("assistant", "")])
    for time in times(10):
        yield Visit(time, "support", "order_query", [desk, *_order_query(rng)], _TOOLS)
    for time in times(1):
        # Its user pauses for longer than the vendor keeps a prompt.
        yield Visit(time, "research-chat", "", _chat(rng, 20, 400), earlier=24, pause_seconds=2000)
    for time in times(5):
        yield Visit(time, "order-agent", "reconcile", _agent_run(rng), _TOOLS)
    for time in times(10):
        # The spike: this app began to attach every annex to its contracts.
        contract = _message(
            "user", _prose(rng, 60) * rng.randint(200, 260) * (4 if is_spike else 1)
        )
        yield Visit(time, "contract-review", "summarise", [contract, _message("assistant", "")])


def _tickets(midnight: float) -> Iterator[Visit]:
    """The same tickets in the same order on any date, so that the trials end the same way."""
    for task in _TICKET_TASKS:
        rng, rules = random.Random(task.scene), _message("system", task.instructions)
        for number in range(task.days * task.per_day):
            time = midnight + ((number + 0.5) / task.per_day - task.days + 1) * 86_400
            ticket = _message("user", _prose(rng, 60) * 25)
            yield Visit(time, "tickets", task.scene, [rules, ticket, _message("assistant", "")])


def ticket_label(model: str, instructions: str, ticket: str) -> str | None:
    """None if the instructions do not ask for a label."""
    for task in _TICKET_TASKS:
        if instructions == task.instructions:
            rng = random.Random(ticket)
            right, wrong = rng.sample(task.labels, 2)
            return wrong if model == SMALL and rng.random() >= task.agreement else right
    return None


def _chat(rng: random.Random, turns: int, words: int) -> list[Message]:
    return [_message(role, _prose(rng, words)) for role in ("user", "assistant") * turns]


def _order_query(rng: random.Random) -> list[Message]:
    asked, answered = _chat(rng, 1, 40)
    return [asked, *_order_lookup(rng, 0, 20), answered]


def _agent_run(rng: random.Random) -> list[Message]:
    messages = [
        _message("system", "You reconcile orders. " * 300),
        _message("user", _prose(rng, 40)),
    ]
    for page in range(6):
        messages += _order_lookup(rng, page, 120)
    return [*messages, _message("assistant", "")]


def _order_lookup(rng: random.Random, page: int, count: int) -> list[Message]:
    function = {"name": "list_orders", "arguments": json.dumps({"page": page})}
    orders = [
        {"order_id": f"A{rng.randrange(10**6)}", "status": "shipped", "total": rng.randrange(900)}
        for _ in range(count)
    ]
    return [
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "c", "content": json.dumps(orders, indent=2)},
    ]


def _message(role: str, text: str) -> Message:
    return {"role": role, "content": text}


def _prose(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words)) + ". "
