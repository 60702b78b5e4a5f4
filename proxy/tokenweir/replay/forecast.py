"""Adds up what a config would do to a log."""

import json
import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tokenweir.replay.log import Line, Recorded
from tokenweir.replay.simulator import Simulator
from tokenweir.reports.report import percent
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Choice, Message
from tokenweir_policies.core.costs import NANOS_PER_USD
from tokenweir_policies.text.identifiers import identifiers
from tokenweir_policies.text.user_message import standalone_question

_ARGUMENT = re.compile(r':\s*"([^"\\]{4,80})"')
_MAX_VALUES, _MAX_UNPRICED = 200, 50
_QUESTION_CHARS, _REPLY_CHARS, _MAX_QUESTIONS = 80, 2000, 20_000
_MIN_REPEATS, _CANDIDATES = 3, 10
_NOT_A_WORD = re.compile(r"[\W_]+")


class Forecast:
    def __init__(self, name: str, simulator: Simulator) -> None:
        self._name, self._simulator = name, simulator
        self._sums, self._saved, self._acted = Counter[str](), Counter[str](), Counter[str]()
        self._unpriced: set[str] = set()
        self._asked = Counter[str]()
        self._examples: dict[str, tuple[str, str]] = {}

    async def add(self, line: Line, recorded: Recorded) -> None:
        context, cost, baseline, saved, is_priced = await self._simulator.send(line, recorded)
        sums, cap = self._sums, context.prompt.options.max_tokens
        sums["requests"] += 1
        sums["without_reply"] += recorded.reply is None
        sums["cut_off"] += cap != context.original.options.max_tokens and recorded.output_tokens > (
            cap or 0
        )
        for name in context.acted.keys() | saved.keys():
            self._acted[name] += 1
        if is_priced:
            sums["cost"] += cost
            sums["baseline"] += baseline
            self._saved.update(saved)
        else:
            sums["unpriced"] += 1
            if len(self._unpriced) < _MAX_UNPRICED:
                self._unpriced.add(
                    context.prompt.model if context.model_info.is_known else context.original.model
                )
        if recorded.reply and not context.ending:
            self._check_values(context, recorded.reply)
            self._count_question(context, recorded.reply)

    async def finish(self) -> None:
        """The pings after each conversation's last turn are paid for too."""
        await self._simulator.ping_until(sys.float_info.max)
        for policy, cost in self._simulator.ping_costs.items():
            self._sums["cost"] += cost
            self._saved[policy] -= cost
            self._acted[policy] += 0

    def _check_values(self, context: PolicyContext, reply: Choice) -> None:
        """Counts the values that the reply copied from its prompt, and how many are still sent."""
        values = identifiers(reply.text)
        for call in reply.calls:
            values += _ARGUMENT.findall(call.arguments)
        for value in set(values[:_MAX_VALUES]):
            if _contains(context.original.messages, value):
                self._sums["values"] += 1
                self._sums["values_kept"] += _contains(context.prompt.messages, value)

    def _count_question(self, context: PolicyContext, reply: Choice) -> None:
        words = None if reply.calls else standalone_question(context, _QUESTION_CHARS)
        if not words or any(map(str.isdigit, words)):
            return
        if len(reply.text) > _REPLY_CHARS:
            return  # too long to suggest, and part of a reply is no reply
        if key := _NOT_A_WORD.sub("", words.lower()):
            self._asked[key] += 1
            self._examples.setdefault(key, (words.strip(), reply.text))
        if len(self._asked) > _MAX_QUESTIONS:
            self._asked = Counter(dict(self._asked.most_common(_MAX_QUESTIONS // 2)))
            self._examples = {key: self._examples[key] for key in self._asked}

    def result(self) -> dict[str, Any]:
        sums = self._sums
        money = {
            "cost": sums["cost"],
            "baseline": sums["baseline"],
            "saved": sums["baseline"] - sums["cost"],
        }
        return {
            "config": self._name,
            "totals": {
                "requests": sums["requests"],
                **{f"{name}_usd": nanos / NANOS_PER_USD for name, nanos in money.items()},
                "saved_percent": percent(money["saved"], money["baseline"]),
                **{
                    n: sums[n]
                    for n in ("values", "values_kept", "cut_off", "without_reply", "unpriced")
                },
            },
            "rows": [
                {"policy": name, "requests": count, "saved_usd": self._saved[name] / NANOS_PER_USD}
                for name, count in sorted(
                    self._acted.items(), key=lambda each: -self._saved[each[0]]
                )
            ],
            "unpriced_models": sorted(self._unpriced),
            "intents": [
                {
                    "question": self._examples[key][0],
                    "reply": self._examples[key][1],
                    "count": count,
                }
                for key, count in self._asked.most_common(_CANDIDATES)
                if count >= _MIN_REPEATS
            ],
        }


def _contains(messages: Sequence[Message], value: str) -> bool:
    for message in reversed(messages):
        if value in message.text:
            return True
        for call in message.calls:
            if value in call.arguments:
                return True
    return False


def intents_to_paste(candidates: Sequence[dict[str, Any]]) -> str:
    def quoted(text: str) -> str:
        shown = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
        return json.dumps(shown, ensure_ascii=False).replace("${", "$${")

    lines = ["policies:", "  intents:", "    answers:"]
    for number, each in enumerate(candidates, 1):
        lines += [
            f"      question_{number}: # asked {each['count']:,} times",
            f"        examples: [{quoted(each['question'])}]",
            f"        reply: {quoted(each['reply'] or '…')}",
        ]
    return "\n".join(lines)
