"""What `history` carries from one turn to the next. Long texts are stored apart, by key."""

import msgspec


class Summary(msgspec.Struct, frozen=True, array_like=True):
    key: bytes
    end: int
    """It covers the messages before this index."""
    ordered_at: float


class Ends(msgspec.Struct, frozen=True, array_like=True):
    """How far a checkpoint reaches. Each is the index before which something is left out."""

    text: int = 0
    """The assistant's text."""
    results: int = 0
    turns: int = 0
    """Whole turns, people's too. Only a ceiling does this."""

    @property
    def last(self) -> int:
        return max(self.text, self.results, self.turns)


class Recalled(msgspec.Struct, frozen=True, array_like=True):
    before: int
    """The quoted turns stand before the message with this index."""
    key: bytes
    turns: tuple[int, ...]
    is_by_tool: bool = False


class State(msgspec.Struct, omit_defaults=True):
    """Stored by field name, so a renamed field keeps its stored name."""

    job: bytes | None = None
    """A hash of the instructions under which all of this was decided."""
    summary: Summary | None = None
    """The latest one that has been written."""

    # The checkpoint in use.
    gaps: bytes | None = None
    """The key of its `Gaps`."""
    ends: Ends = Ends()
    recalls: tuple[Recalled, ...] = ()
    last_whole: tuple[int, float] = (0, 0)
    """The size and time of the last prompt sent whole, which the vendor may still hold."""

    # Towards the next one.
    ordered: Summary | None = None
    summary_carry_cost: float = msgspec.field(default=0, name="summary_rent")
    """What the text that a new summary would replace has cost, less what recalling it would."""
    free_carry_cost: float = msgspec.field(default=0, name="notes_rent")
    """The same, for what can be left out without a new summary."""
    review_at: int = 0
    """The prompt size at which to work out again what a checkpoint would gain."""
    failures: int = msgspec.field(default=0, name="setbacks")
    """Failed summaries and recalls. Each doubles the carry cost that a checkpoint needs."""
    paused_until: int = 0
    """There is no checkpoint until the conversation has this many messages."""

    def count_failure(self, length: int, pause: int) -> None:
        """`length` is the conversation's. A first failure means a wait of `pause` messages."""
        self.paused_until = length + (pause << min(self.failures, 10))
        self.failures += 1
        self.summary_carry_cost = self.free_carry_cost = 0

    def text_keys(self) -> list[bytes]:
        summaries = [summary.key for summary in (self.summary, self.ordered) if summary]
        checkpoint = [self.gaps, *(each.key for each in self.recalls)] if self.gaps else []
        return [*checkpoint, *summaries]


decode_state = msgspec.msgpack.Decoder(State).decode
