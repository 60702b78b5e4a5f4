"""Learns which lines of an app's instructions tell the time.

A time's form is the line around it, without its dates and times. A form is a clock's once its value
has kept advancing: between a conversation's turns, or between requests as fast as real time does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from zlib import crc32

import msgspec

from tokenweir_policies.builtin.stable_prefix.context import (
    MAX_LINE_CHARS,
    only_tells_the_time,
    stands_alone,
)
from tokenweir_policies.builtin.stable_prefix.moving import Piece
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.records import encode, store_key
from tokenweir_policies.templates.identity import LEARNING_SECONDS
from tokenweir_policies.text.times import DATE_OR_TIME, MAY_BE_TIME, Time, moments_in, read_time

_MAX_LINES, _MAX_FORMS = 24, 64
# Between these lie documents, which an app does not stamp with the time.
_HEAD_CHARS, _TAIL_CHARS = 65_536, 4096
_FORM_CHARS = 120
_TURNS_NEEDED, _REQUESTS_NEEDED = 2, 3
_ROUNDING_SECONDS, _DAY = 61, 86_400


class Dated(NamedTuple):
    piece: Piece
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
        found += [(form, Dated(piece._replace(message=at), time)) for form, piece, time in lines]
    if not found:
        return {}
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


def _scan(message: Message) -> Iterator[tuple[int, Piece, Time]]:
    text, position, count = message.text, 0, 0
    while count < 4 * _MAX_LINES and (found := _search(text, position)):
        start, position = _bounds(text, position, found.start())
        line, count = text[start:position].removesuffix("\r"), count + 1
        is_a_line = text[start - 1 : start] in "\n" and text[position : position + 1] in "\n"
        if is_a_line and only_tells_the_time(line) and stands_alone(text, start, start + len(line)):
            whole = Piece(0, start, line, moves_whole=True)
        else:
            whole = None
        for moment in moments_in(line):
            if time := read_time(moment[0]):
                around = line[: moment.start()], line[moment.end() :]
                before, after = (DATE_OR_TIME.sub("", each) for each in around)
                form = crc32(f"{before[-_FORM_CHARS:]}\0{after[:_FORM_CHARS]}".encode())
                yield form, whole or Piece(0, start + moment.start(), moment[0]), time


def _search(text: str, position: int) -> re.Match[str] | None:
    in_head = MAY_BE_TIME.search(text, position, _HEAD_CHARS)
    return in_head or MAY_BE_TIME.search(text, max(position, _HEAD_CHARS, len(text) - _TAIL_CHARS))


def _bounds(text: str, searched: int, at: int) -> tuple[int, int]:
    """Of the line at `at`. Of a long line, the stretch around `at` that has not been searched."""
    first = max(searched, at - MAX_LINE_CHARS)
    start, end = text.rfind("\n", first, at) + 1 or first, text.find("\n", at, at + MAX_LINE_CHARS)
    return start, min(len(text), at + MAX_LINE_CHARS) if end < 0 else end
