"""Finds the exact wording that a request shares with the others of its task.

Instructions that have come before, times aside, are a template as they stand. Otherwise it is the
sentences that most such requests have, with a gap for each run of others. The first user message
adds its opening lines, if those recur.
"""

import hashlib
import re
from collections.abc import Sequence
from itertools import groupby
from zlib import crc32

import msgspec

from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.policy import PolicyContext
from tokenweir_policies.core.records import encode
from tokenweir_policies.text.times import DATE_OR_TIME

_SENTENCE = re.compile(r"[^\n.!?。！？:：]*(?:[\n.!?。！？:：]+|$)")
_LINE_OR_LABEL = re.compile(r"[^\n:：]*[\n:：]\s*(?=\S)")
_MAX_SENTENCES, _MAX_LINES, _MAX_COUNTED = 400, 200, 2000
_RECURS, _USUAL_SHARE, _MAX_COUNT = 3, 0.25, 256
# Beside instructions, a shorter opening is more likely a common way to begin than a task.
_MIN_OPENING_CHARS, _MIN_OPENING_BESIDE_INSTRUCTIONS = 8, 40

_decode = msgspec.msgpack.Decoder(dict[int, int]).decode


async def wording_of(context: PolicyContext, key: bytes) -> bytes:
    """A hash, or nothing if no wording recurs. `key` names the counts, which outlive a restart."""
    prompt, stored = context.original, await context.store.get_latest(key)
    counts = _decode(stored) if stored else {}
    instructions = [each for m in _instructions(prompt) for each in _sentences(m)]
    whole = crc32(encode(instructions)) if instructions else 0
    lines = _opening_lines(prompt)
    recurring = next(
        (at for at, (line, _) in enumerate(lines) if counts.get(line, 0) < _RECURS), len(lines)
    )
    if instructions and counts.get(whole, 0) < _RECURS:
        shared: list[int] = _usual(instructions[:_MAX_SENTENCES], counts)
    else:
        shared = [whole]
    needed = _MIN_OPENING_BESIDE_INSTRUCTIONS if instructions else _MIN_OPENING_CHARS
    if recurring and lines[recurring - 1][1] >= needed:
        shared.append(lines[recurring - 1][0])
    if not context.is_growing:
        # A long template is learnt many lines at a time, and a document's lines soon fade.
        seen = {
            whole,
            *instructions[:_MAX_SENTENCES],
            *(line for line, _ in lines[: 8 * recurring + 8]),
        }
        context.store.put(key, encode(_counted(counts, seen - {0})))
    return hashlib.sha256(encode(shared)).digest() if any(shared) else b""


def _instructions(prompt: Conversation) -> Sequence[Message]:
    return prompt.messages[: prompt.instructions_end]


def _sentences(message: Message) -> list[int]:
    hashes: list[int] | None = message.derived.get(_sentences)
    if hashes is None:
        texts = map(str.strip, _SENTENCE.findall(DATE_OR_TIME.sub("", message.text)))
        hashes = message.derived[_sentences] = [crc32(text.encode()) for text in texts if text]
    return hashes


def _opening_lines(prompt: Conversation) -> list[tuple[int, int]]:
    """The hash and length of the first user message up to each line that more text follows."""
    text, end, digest = prompt.messages[prompt.opening_end - 1].text, 0, 1
    lines: list[tuple[int, int]] = []
    while len(lines) < _MAX_LINES and (found := _LINE_OR_LABEL.match(text, end)):
        end, digest = found.end(), crc32(found[0].encode(), digest)
        lines.append((digest, end))
    return lines


def _usual(sentences: list[int], counts: dict[int, int]) -> list[int]:
    """0 stands for a gap."""
    needed = max(_RECURS, _USUAL_SHARE * max(counts.get(each, 0) for each in sentences))
    return [each for each, _ in groupby(s * (counts.get(s, 0) >= needed) for s in sentences)]


def _counted(counts: dict[int, int], seen: set[int]) -> dict[int, int]:
    """The latest come last."""
    for each in seen:
        counts[each] = min(_MAX_COUNT, counts.pop(each, 0) + 1)
    if len(counts) > _MAX_COUNTED:
        oldest = sorted(list(counts)[: -len(seen)], key=lambda each: counts[each] >= _RECURS)
        for each in oldest[: len(counts) - _MAX_COUNTED * 3 // 4]:
            del counts[each]
    return counts
