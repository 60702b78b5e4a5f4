"""Seeded, steady patterns of traffic. Each gives one conversation's requests and their pauses."""

import random

from tests.support.messages import assistant, calling, prose, result, system, tool, user

SIZES = (30, 300, 1200, 2500, 6000)


def lines(seed, words):
    return "\n".join(prose((seed, n), 30) for n in range(max(1, words // 30)))


class Pattern:
    """The sizes are drawn once, so that every conversation has the same shape."""

    def __init__(self, name, seed):
        self.name, self.pause = name, 0
        draw = random.Random(f"{name} {seed}")
        self.rules_words, self.first, self.later = (draw.choice(SIZES) for _ in range(3))
        self.turns, self.at_once = draw.choice((2, 3, 5, 8)), draw.choice((1, 1, 8, 30))
        self.gap = draw.choice((0, 300))
        self.rules = lines("rules", self.rules_words)
        self.fields = {"tools": [tool("search")]} if "tool" in name else {}
        if name == "long_pauses":
            self.pause = 4000

    def __repr__(self):
        return str({name: value for name, value in vars(self).items() if name != "rules"})

    def requests(self, number):
        return list(getattr(self, self.name)(number))

    def one_tool_round(self, number):
        asked = [system(self.rules), user(lines(number, self.first))]
        yield asked
        yield [*asked, calling("search"), result(lines((number, "found"), self.later))]

    def document_and_follow_up(self, number):
        asked = [user(f"{self.rules}\n{lines(number, max(1200, self.first))}")]
        yield asked
        yield [*asked, assistant(prose(number)), user(lines((number, "more"), self.later))]

    def two_questions_a_document(self, number):
        for question in range(2):
            document = lines(number, max(1200, self.first))
            yield [system(f"{self.rules}\n{document}"), user(prose((number, question), 20))]

    def each_prompt_twice(self, number):
        return [[system(self.rules), user(lines(number, self.first))]] * 2

    def single_use(self, number):
        yield [system(self.rules), user(lines(number, self.first))]

    def instructions_change_every_second_turn(self, number):
        for turn, messages in enumerate(self._chat(number, self.turns, min(1200, self.later))):
            yield [system(f"{prose((number, turn // 2), 20)}\n{self.rules}"), *messages[1:]]

    def long_pauses(self, number):
        return self._chat(number, self.turns, min(1200, self.later))

    def short_chats(self, number):
        return self._chat(number, self.turns + 10, min(300, self.later), asks=15)

    def _chat(self, number, turns, words, asks=None):
        messages = [system(self.rules)]
        for turn in range(turns):
            messages = [*messages, user(prose((number, turn), asks or words))]
            yield messages
            messages = [*messages, assistant(prose((number, turn, "reply"), words))]


NAMES = [name for name in vars(Pattern) if name[0] != "_" and name != "requests"]


async def play(rig, pattern, times=30):
    """Conversations that run at once take their turns in step, and are billed after each step."""
    for first in range(0, times, pattern.at_once):
        numbers = range(first, min(times, first + pattern.at_once))
        for step in zip(*map(pattern.requests, numbers), strict=True):
            sent = []
            for messages in step:
                await rig.send(messages, **pattern.fields)
                sent.append((rig.context, rig.vendor.usage(rig.sent, rig.now, 50)))
            for context, usage in sent:
                await rig.settle(context, usage)
            rig.now += pattern.pause
        rig.now += pattern.gap
