"""Restores the thinking that led to a tool call, for a client that does not return it.

A signature can bind everything that was sent before it. So a block is restored only after the very
prefix that produced it. If a policy or the client has changed that prefix, the block stays out,
which the vendor allows, and so the policies need not treat the conversation as signed.
"""

import hashlib

import msgspec

from tokenweir.apis.raw_json import encode
from tokenweir.apis.translate.content_to_messages import Turn, as_system_block, call_id_of
from tokenweir.apis.translate.markers import MARKER, Block
from tokenweir.apis.translate.translator import Target
from tokenweir_policies.core.records import store_key

# An entry with a lifetime stays in memory or in Redis, and is never written to `data_dir`.
LIFETIME_SECONDS = 6 * 3600
# A signature binds the request's closing note too, so the note travels with the blocks.
_NOTE = "tokenweir_note"
_NOT_FOR_THE_VENDOR = ("index", MARKER, _NOTE)


class _Kept(msgspec.Struct):
    blocks: list[Block]
    note: str
    after: bytes
    """Hash of the thinking and the notes that were sent before it."""


_decode = msgspec.msgpack.Decoder(_Kept).decode


class KeptThinking:
    """For one request: `restore` before it is sent, and `keep` for its reply."""

    def __init__(self, target: Target, model: str, setup: bytes, note: str) -> None:
        """`setup` identifies the tools and system blocks. `note` is to close the prompt."""
        self._store, self._scope, self._note = target.store, target.scope + model.encode(), note
        self._is_bound = target.profile.messages.binds_thinking
        self._prefix, self._added = hashlib.sha256(setup), hashlib.sha256()

    async def restore(self, turns: list[Turn]) -> None:
        """Gives each turn the thinking and the closing note that it should be sent with."""
        keys: dict[int, bytes] = {}
        for at, turn in enumerate(turns):
            if turn.call_id:
                keys[at] = self._key(turn.call_id)
            self._prefix.update(turn.digest)
        stored = await self._store.get_many(list(keys.values())) if self._store and keys else []
        found = dict(zip(keys, stored, strict=False))
        for at, turn in enumerate(turns):
            if (raw := found.get(at)) or turn.thinking:
                self._complete(turn, turns[at - 1] if at else None, _decode(raw) if raw else None)
        if turns and turns[-1].role != "assistant":
            _add_note(turns[-1], self._note)

    def keep(self, blocks: list[Block], call_id: str | None) -> list[Block]:
        """Returns the blocks as the client should get them."""
        if self._store and call_id and (blocks or self._note):
            kept = msgspec.msgpack.encode(_Kept(blocks, self._note, self._added.digest()))
            self._store.put(self._key(call_id_of(call_id)), kept, LIFETIME_SECONDS)
        return [block | {_NOTE: self._note} for block in blocks] if self._note else blocks

    def _complete(self, turn: Turn, before: Turn | None, kept: _Kept | None) -> None:
        note = str(turn.thinking[0].get(_NOTE) or "") if turn.thinking else ""
        if kept and (not self._is_bound or kept.after == self._added.digest()):
            turn.thinking, note = turn.thinking or kept.blocks, kept.note
        turn.thinking = [
            {key: block[key] for key in block if key not in _NOT_FOR_THE_VENDOR}
            for block in turn.thinking
        ]
        if before:
            _add_note(before, note)
        if signatures := [block.get("signature") or block.get("data") for block in turn.thinking]:
            self._added.update(encode(signatures))
        self._added.update(note.encode())

    def _key(self, call_id: str) -> bytes:
        prefix = self._prefix.digest() if self._is_bound else b""
        return store_key(self._scope, b"thinking", prefix, call_id.encode())


def _add_note(turn: Turn, note: str) -> None:
    if note:
        block = {"type": "text", "text": note}
        turn.blocks.append(block if turn.role == "system" else as_system_block(block))
