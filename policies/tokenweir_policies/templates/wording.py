"""Finds the exact wording that a request shares with the others of its task.

In doubt two requests are told apart: that only delays a saving, while taking one for the other
would send it to a model that was never tried on it.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from zlib import crc32

import msgspec

from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.records import encode, prefix_digests
from tokenweir_policies.templates.prefixes import turn_end
from tokenweir_policies.text.times import DATE_OR_TIME

# A full stop with no space after it is part of a number or a name.
_SENTENCE = re.compile(r"(?:[^\n.!?。！？:：]|[.!?:](?=\S))*+[.!?。！？:：]*\s*")
_MAX_SENTENCES, _MAX_STEPS, _SEARCHED_CHARS = 400, 200, 32_000
_LEARNT_AT_ONCE = 4
_RECURS, _USUAL_SHARE = 3, 0.35
_MAX_COUNTED, _HALVED_AT = 3000, 512
_EDGE_BYTES, _MAX_DESCRIBED_GAP = 12, 3
# A shorter line is more likely a greeting than an instruction.
_MIN_INSTRUCTION_BYTES = 14
_EVERY_REQUEST, _GAP = 1, 0

_decode = msgspec.msgpack.Decoder(dict[int, int]).decode


class Wording:
    """How often each piece of text has come, by hash, among requests of one kind."""

    def __init__(self, stored: bytes | None) -> None:
        self._counts = _decode(stored) if stored else {}
        self._seen = dict.fromkeys([_EVERY_REQUEST])

    def of_instructions(self, prompt: Conversation) -> list[int]:
        """Those that have come before, times aside, are a template as they stand. Otherwise it is
        their usual sentences, and how the few sentences between those begin and end."""
        messages = prompt.messages
        given = *messages[: prompt.instructions_end], *messages[turn_end(prompt) :]
        sentences = [each for message in given for each in _hashed_sentences(message)]
        if not sentences:
            return []
        whole = crc32(encode(sentences))
        has_recurred, sentences = self._count(whole) >= _RECURS, sentences[:_MAX_SENTENCES]
        most = max([self._count(each) for sentence in sentences for each in sentence])
        needed, shape = max(_RECURS, _USUAL_SHARE * most), list[int]()
        for is_usual, group in groupby(sentences, lambda each: self._count(each[0]) >= needed):
            run = list(group)
            if is_usual:
                shape += [each[0] for each in run]
            elif len(run) > _MAX_DESCRIBED_GAP:
                shape.append(_GAP)
            else:
                shape += [end * (self._count(end) >= needed) for each in run for end in each[1:]]
        return [whole] if has_recurred else shape

    def of_opening(self, prompt: Conversation, instructions: list[int]) -> list[int] | None:
        """The examples, and the sentences that open and close the question.

        None if the turns before the question are new, as in a conversation that is under way.
        """
        start, end = prompt.instructions_end, turn_end(prompt) - 1
        examples = prefix_digests(prompt, end, start)
        parent = crc32(examples, crc32(encode(instructions)))
        if end < start or (self._count(parent) < _RECURS and examples):
            return None
        text, stands_alone = prompt.messages[end].text, not (instructions or examples)
        first, last = (
            _sentences(each) for each in (text[:_SEARCHED_CHARS], text[-_SEARCHED_CHARS:])
        )
        is_repeated, seen = self._count(crc32(text.encode(), parent + 1)), dict(self._seen)
        # Something must be left to vary.
        leading = self._run(parent, b"first", first[:-1], stands_alone or _ends_a_line(first[:1]))
        trailing = self._run(
            parent, b"last", last[:0:-1], stands_alone or _ends_a_line(last[-2:-1])
        )
        if is_repeated:  # a popular question is no template
            self._seen = seen
        if self._counts.get(_questions(parent), 0) < _RECURS:
            return None  # too few have come to tell what they share
        return [parent if examples else _GAP, leading, trailing]

    def with_this_request(self) -> bytes:
        counts = self._counts
        for each in self._seen:
            counts[each] = counts.pop(each, 0) + 1  # the latest come last
        if counts[_EVERY_REQUEST] >= _HALVED_AT:
            counts = {each: max(n // 2, min(n, _RECURS)) for each, n in counts.items()}
        if len(counts) > _MAX_COUNTED:
            oldest = sorted(
                list(counts)[: -len(self._seen)], key=lambda each: counts[each] >= _RECURS
            )
            for each in oldest[: len(counts) - _MAX_COUNTED * 3 // 4]:
                del counts[each]
        return encode(counts)

    def _run(self, parent: int, side: bytes, sentences: Sequence[str], is_set_off: bool) -> int:
        """The hash of as many sentences as usually follow one another. 0 for none.

        If the first `is_set_off` from the rest, it need only have recurred, as a rare task's does.
        """
        digest, found, before = crc32(side, parent), _GAP, self._count(_questions(parent))
        may_be_rare = is_set_off and len("".join(sentences[:1]).encode()) >= _MIN_INSTRUCTION_BYTES
        learnt = 0
        for at, sentence in enumerate(sentences[:_MAX_STEPS]):
            digest = crc32(sentence.strip().encode(), digest)
            count, needed = (
                self._count(digest),
                0 if may_be_rare and not at else _USUAL_SHARE * before,
            )
            if at == learnt and count >= max(_RECURS, needed):
                found, before, learnt = digest, count, at + 1
            elif at > _LEARNT_AT_ONCE * (learnt + 1):
                break
        return found

    def _count(self, piece: int) -> int:
        """Before this request."""
        self._seen[piece] = None
        return self._counts.get(piece, 0)


def _questions(parent: int) -> int:
    """Counts the different questions that have followed these instructions and examples."""
    return crc32(b"questions", parent)


def _sentences(text: str) -> list[str]:
    return [each for each in _SENTENCE.findall(text) if each.strip()]


def _ends_a_line(sentences: Sequence[str]) -> bool:
    return any("\n" in each or each.rstrip().endswith((":", "：")) for each in sentences)


def _hashed_sentences(message: Message) -> list[tuple[int, int, int]]:
    """Of each whole, of its beginning and of its end."""
    hashes: list[tuple[int, int, int]] | None = message.derived.get(_hashed_sentences)
    if hashes is None:
        texts = (each.strip().encode() for each in _sentences(DATE_OR_TIME.sub("", message.text)))
        hashes = message.derived[_hashed_sentences] = [
            (crc32(text), crc32(text[:_EDGE_BYTES], 1), crc32(text[-_EDGE_BYTES:], 2))
            for text in texts
        ]
    return hashes
