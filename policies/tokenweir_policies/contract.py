"""What a policy is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict, model_validator

from tokenweir_policies.conversation import Conversation
from tokenweir_policies.costs import Tariff
from tokenweir_policies.records import Record

Mode = Literal["enforce", "shadow", "off"]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _read_short_forms(cls, given: Any) -> Any:
        """`history: off` sets a mode, and a section with nothing under it is as good as absent."""
        if isinstance(given, str) and issubclass(cls, PolicySettings):
            return {"mode": given}
        if not isinstance(given, dict):
            return {} if given is None else given
        fields = cls.model_fields
        return {
            key: value
            for key, value in given.items()
            if value is not None or key not in fields or fields[key].default is None
        }


class PolicySettings(Settings):
    mode: Mode = "enforce"
    """`shadow` changes nothing and reports what it would have saved."""


class Store(Protocol):
    """Shared state. Entries expire when nobody has used them for a while."""

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def put(self, key: bytes, value: bytes) -> None:
        """Returns at once. Writes land in order."""

    async def claim(self, key: bytes, seconds: float) -> bool:
        """True for exactly one caller, until `seconds` have passed."""

    async def add(self, key: bytes, amount: int) -> int:
        """Adds to a counter, and returns its new value."""


class Helper(Protocol):
    """The model that works for the proxy, on the caller's upstream and credential."""

    @property
    def tariff(self) -> Tariff: ...

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        """The reply's text, or None if the call failed or was cut off. `policy` pays for it."""


class Observer(Protocol):
    def event(self, policy: str, name: str) -> None:
        """Counts something that a policy did or met."""

    def failure(self, policy: str, error: Exception) -> None: ...


class Change(NamedTuple):
    """A policy's decision about one request."""

    prompt: Conversation
    reason: str
    note: msgspec.Struct | None = None
    """State for the conversation's next turn."""
    reused_tokens: int | None = None
    """How much of the last forwarded prompt still stands, if this change breaks it."""
    afterwards: Callable[[], Awaitable[None]] | None = None
    """Runs in the background once the vendor has accepted the request."""
    spends: int = 0
    """What that should cost. A rehearsal, which makes no call, is charged this."""


@dataclass(slots=True, eq=False)
class Turn:
    """One request on its way through the chain."""

    scope: bytes
    """Hash of the app and the caller's credential. It is part of every stored key."""
    original: Conversation
    tariff: Tariff
    now: float
    store: Store
    helper: Helper
    observer: Observer
    is_rehearsal: bool = False
    """The prompt will not be sent, and no paid call may be made."""
    prompt: Conversation = field(init=False)
    key: bytes | None = None
    context: bytes = b""
    inherited: Record | None = None
    is_warm: bool = False
    """The vendor should still have the inherited request in its cache."""
    uses_cache: bool = False
    """The vendor will cache this prompt, by itself or because it will carry markers."""
    reused_tokens: int = 0
    changes: dict[str, Change] = field(default_factory=dict)
    acted: dict[str, int] = field(default_factory=dict)
    """The policies that changed the request, and the tokens that each removed."""

    def __post_init__(self) -> None:
        self.prompt = self.original

    @property
    def is_repeat(self) -> bool:
        """The same messages were sent before: a retry, a regeneration or another sample."""
        return self.inherited is not None and self.inherited.length == len(self.original.messages)

    @property
    def is_growing(self) -> bool:
        return self.inherited is not None and not self.is_repeat

    def note(self, policy: str) -> msgspec.Raw | None:
        return self.inherited.notes.get(policy) if self.inherited else None

    def prompt_cost(self, tokens: float, reused: float) -> float:
        return self.tariff.prompt_cost(tokens, reused, cached=self.uses_cache)


S = TypeVar("S", bound=PolicySettings)


class Policy(Generic[S]):
    name: ClassVar[str]
    purpose: ClassVar[str]
    settings_type: ClassVar[type[PolicySettings]]

    def __init__(self, settings: S) -> None:
        self.settings = settings

    async def on_request(self, turn: Turn) -> Change | None:
        """Decides about `turn.prompt`. It never alters `turn`, so a crash leaves no trace."""
        raise NotImplementedError

    async def repeat(self, turn: Turn) -> Change | None:
        """Applies only what earlier turns decided, for a prompt that may no longer change."""
        return None


AnyPolicy = Policy[Any]
