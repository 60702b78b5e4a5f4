"""What `history` carries from one turn to the next. Long texts are stored apart, by key."""

import msgspec


class Summary(msgspec.Struct, frozen=True, array_like=True):
    key: bytes
    end: int
    """It covers the messages before this index."""
    ordered_at: float


class Recalled(msgspec.Struct, frozen=True, array_like=True):
    before: int
    """The index of the message that asked."""
    key: bytes
    turns: tuple[int, ...]


class State(msgspec.Struct, omit_defaults=True):
    # The checkpoint in use.
    cut: int = 0
    """The digest replaces the messages between the opening and this index."""
    recap: bytes | None = msgspec.field(default=None, name="digest")
    summary: Summary | None = None
    noted: int = 0
    """Long tool results before this index are shortened."""
    kept: tuple[int, ...] = ()
    """Messages that are neither replaced nor shortened."""
    recalls: tuple[Recalled, ...] = ()
    last_whole: tuple[int, float] = (0, 0)
    """The size and time of the last prompt sent whole, which the vendor may still hold."""

    # Towards the next one.
    ordered: Summary | None = None
    summary_carry_cost: float = msgspec.field(default=0, name="summary_rent")
    """What the turns that a summary would replace have cost, less what recalling them would."""
    notes_carry_cost: float = msgspec.field(default=0, name="notes_rent")
    """The same, for what shortening old tool results would remove."""
    review_at: int = 0
    """The prompt size at which to work out again what a summary would gain."""
    failures: int = msgspec.field(default=0, name="setbacks")
    """Failed summaries and reopenings. Each doubles the rent needed."""

    @property
    def has_checkpoint(self) -> bool:
        return bool(self.cut or self.noted)

    def count_failure(self) -> None:
        self.failures += 1
        self.summary_carry_cost = 0

    def text_keys(self) -> list[bytes]:
        summaries = [summary.key for summary in (self.summary, self.ordered) if summary]
        recaps = [self.recap] if self.recap else []
        return [*recaps, *summaries, *(recalled.key for recalled in self.recalls)]


decode_state = msgspec.msgpack.Decoder(State).decode
