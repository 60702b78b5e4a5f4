"""Learns which lines of an app's instructions tell the time.

A line's form is its text without the date and time. A form is a clock's once its value has kept
advancing: between the turns of a conversation, or between requests as fast as real time does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from zlib import crc32

import msgspec

from tokenweir_policies.builtin.stable_prefix.moving import MAX_LINE_CHARS, Line
from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.policy import PolicyContext
from tokenweir_policies.core.records import encode, store_key
from tokenweir_policies.templates.identity import LEARNING_SECONDS
from tokenweir_policies.text.times import DATE_OR_TIME, MAY_BE_TIME, Time, read_time

_MAX_LINES, _MAX_FORMS = 24, 64
# Between these lie documents, which an app does not stamp with the time.
_HEAD_CHARS, _TAIL_CHARS = 65_536, 4096
_TURNS_NEEDED, _REQUESTS_NEEDED = 2, 3
_ROUNDING_SECONDS, _DAY = 61, 86_400
_SENTENCE_END = re.compile(r"[.!?]\s+(?=[A-Z\u4e00-\u9fff])|[。！？；]")


class Dated(NamedTuple):
    line: Line
    time: Time


class Reading(msgspec.Struct, frozen=True, array_like=True):
    """A line's value in one conversation."""

    seconds: float
    has_advanced: bool = False


class Evidence(msgspec.Struct, frozen=True, array_like=True):
    seconds: float = 0
    seen_at: float = 0
    turns: int = 0
    """The times that it has advanced within a conversation."""
    requests: int = 0

    @property
    def changes_each_turn(self) -> bool:
        return self.turns >= _TURNS_NEEDED

    @property
    def is_clock(self) -> bool:
        return self.changes_each_turn or self.requests >= _REQUESTS_NEEDED


_decode = msgspec.msgpack.Decoder(dict[int, Evidence]).decode


def dated_lines(prompt: Conversation) -> dict[int, Dated]:
    """By the hash of their forms. Lines that share a form are entries of a list, and no clock."""
    found = []
    for at, message in enumerate(prompt.messages[: prompt.instructions_end]):
        if (lines := message.derived.get(dated_lines)) is None:
            lines = message.derived[dated_lines] = list(_scan(message))
        found += [(form, Dated(Line(at, start, text), time)) for form, start, text, time in lines]
    uses = Counter(form for form, _ in found)
    single = [(form, dated) for form, dated in found if uses[form] == 1]
    half = _MAX_LINES // 2
    return dict(single[:half] + single[half:][-half:])


async def watch(
    context: PolicyContext, lines: Mapping[int, Dated], last_turn: Mapping[int, Reading]
) -> tuple[dict[int, Evidence], dict[int, Reading]]:
    """Adds this request to the evidence. Returns that, and the readings for the next turn."""
    key, readings = store_key(context.scope, b"clocks"), {}
    [stored] = await context.read_once([key])
    known = _decode(stored) if stored else {}
    updated = dict(known)
    for form, (_, time) in lines.items():
        evidence, last = known.get(form, Evidence()), last_turn.get(form)
        readings[form] = last or Reading(time.seconds)
        if last and last.seconds != time.seconds:
            evidence, readings[form] = _after_a_turn(context, evidence, last, time)
        elif not last and time.has_hour and time.seconds != evidence.seconds:
            evidence = _after_a_request(context.now, evidence, time)
        if evidence != known.get(form, Evidence()):
            updated[form] = evidence
    if updated != known:
        best = sorted(updated.items(), key=lambda item: (item[1].is_clock, item[1].seen_at))
        context.store.put(key, encode(dict(best[-_MAX_FORMS:])), LEARNING_SECONDS)
    return updated, readings


def _after_a_turn(
    context: PolicyContext, evidence: Evidence, last: Reading, time: Time
) -> tuple[Evidence, Reading]:
    assert context.inherited
    step, waited = time.seconds - last.seconds, context.now - context.inherited.time
    has_advanced = step > 0 and (not time.has_hour or step <= waited + _DAY / 2)
    if not has_advanced:
        turns = max(0, evidence.turns - 1)
    else:
        # Every conversation that runs past midnight sees a date change once.
        counts = context.is_recent and (time.has_hour or last.has_advanced)
        turns = min(evidence.turns + counts, 2 * _TURNS_NEEDED)
    evidence = msgspec.structs.replace(evidence, turns=turns)
    return evidence, Reading(time.seconds, has_advanced)


def _after_a_request(now: float, evidence: Evidence, time: Time) -> Evidence:
    drift = time.seconds - evidence.seconds - (now - evidence.seen_at)
    keeps_time = abs(drift) <= _ROUNDING_SECONDS
    requests = evidence.requests + 1 if keeps_time else evidence.requests - 1
    return Evidence(time.seconds, now, evidence.turns, min(max(0, requests), 2 * _REQUESTS_NEEDED))


def _scan(message: Message) -> Iterator[tuple[int, int, str, Time]]:
    text, position, count = message.text, 0, 0
    while count < 4 * _MAX_LINES and (found := _search(text, position)):
        start, position = _bounds(text, found.start())
        line, count = text[start:position].rstrip("\r"), count + 1
        position = max(position, found.end())
        if len(line) <= MAX_LINE_CHARS and (time := read_time(line)):
            yield crc32(DATE_OR_TIME.sub("", line).encode()), start, line, time


def _search(text: str, position: int) -> re.Match[str] | None:
    in_head = MAY_BE_TIME.search(text, position, _HEAD_CHARS)
    return in_head or MAY_BE_TIME.search(text, max(position, _HEAD_CHARS, len(text) - _TAIL_CHARS))


def _bounds(text: str, at: int) -> tuple[int, int]:
    """Of the line at `at`, or of the sentence if that line is long."""
    start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
    end = len(text) if end < 0 else end
    if end - start <= MAX_LINE_CHARS:
        return start, end
    start, end = max(start, at - MAX_LINE_CHARS - 1), min(end, at + MAX_LINE_CHARS + 1)
    stops = [stop.end() for stop in _SENTENCE_END.finditer(text, start, end)]
    before, after = [stop for stop in stops if stop <= at], [stop for stop in stops if stop > at]
    return max([start, *before]), min([end, *after])
