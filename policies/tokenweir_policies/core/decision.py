"""What a policy gives back."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

import msgspec

from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.costs import Usage


class Refusal(NamedTuple):
    code: str
    message: str


class Verdict(NamedTuple):
    flag: str
    """Names the finding in a header, the ledger and a metric."""
    choices: Sequence[Choice] | None = None
    """What the client gets instead."""
    is_failure: bool = True
    """The reply must not be reused for another request."""


Review = Callable[[Sequence[Choice], bool], Awaitable[Verdict | None]]
"""Judges a reply. Its second argument says whether the reply can still be changed."""


class DedupeRule(NamedTuple):
    """Lets identical requests use one call."""

    key: bytes
    """The same for the requests that may share."""
    seconds: float
    linger_seconds: float
    only_if_abandoned: bool


class ToolRound(NamedTuple):
    """What the model did in a reply that called the proxy's own tool."""

    arguments: Sequence[str]
    """Of each call."""
    is_last: bool
    """The next reply must be the answer."""


class OwnTool(NamedTuple):
    """A tool that a policy has added to the prompt. The client never sees it."""

    name: str
    placeholder: str
    """A reply that holds this has copied the policy's marker, and counts as a call."""
    serve: Callable[[ToolRound], Awaitable["Decision"]]
    """Gives the policy's decision for the next call to the vendor."""


class Bill(NamedTuple):
    """What a request turned out to cost, for a policy that learns from it."""

    usage: Usage
    cost: int
    gain: int
    """What the policy saved on this request, less its own calls. It can be negative."""


class Pings(Protocol):
    """Calls that renew the vendor's cache of one request. It holds no prompt, and may be kept."""

    key: bytes
    """A later request with the same key takes these over."""
    due: float
    """When the next one should be considered."""

    def prompt_for(self, sent: Conversation) -> Conversation:
        """The request that renews `sent` and writes as little as the vendor allows."""

    async def should_ping(self, now: float) -> bool:
        """False means no more pings for this request."""

    def expected_usage(self) -> Usage: ...

    def record(self, started: float, usage: Usage, cost: int) -> None:
        """For a ping that the vendor has answered."""


class Retreat(NamedTuple):
    """What to send instead, if the vendor refuses a decision's request or keeps it waiting."""

    after_seconds: float
    decide: Callable[[], "Decision"]
    output_tokens: int | None = None
    """What a call that is given up on is likely to write, if that is known."""


class Decision(NamedTuple):
    """A policy's decision about one request."""

    prompt: Conversation
    reason: str
    state: msgspec.Struct | None = None
    """State for the conversation's next turn."""
    reused_tokens: int | None = None
    """If this decision changes the last forwarded prompt, the tokens of its unchanged prefix."""
    background_job: Callable[[], Awaitable[None]] | None = None
    """Runs in the background once the vendor has accepted the request."""
    job_cost: int = 0
    """The job's estimated cost. A dry run, which makes no call, is charged this."""
    answer: str | None = None
    """The reply, given with no model call."""
    refusal: Refusal | None = None
    review: Review | None = None
    buffers: bool = False
    """A stream is buffered until `review` has seen all of it."""
    share: DedupeRule | None = None
    tool: OwnTool | None = None
    on_bill: Callable[[Bill], Awaitable[None]] | None = None
    repairs_from: int | None = None
    """Set if this decision undoes a change in the client's tools or instructions, so that the
    vendor's cache holds. It is the number of tokens before the first thing that moved."""
    after_reply: Callable[[], Awaitable[None]] | None = None
    """Runs in the background once `on_bill` has."""
    retreat: Retreat | None = None
    on_failure: Callable[[], None] | None = None
    """Called if the model that this decision chose fails."""
    output_ratio: float | None = None
    """Set if another model or effort answers: how much the requested one writes for each token."""
    pings: Pings | None = None
    unaided_tokens: int | None = None
    """Set by a policy that makes the vendor keep prompts longer: how much of this one the vendor
    would have had without it."""
    forgone_tokens: int = 0
    """Of a prefix that was sent before, and that this policy then kept the vendor from caching."""

    @property
    def ends_request(self) -> bool:
        return self.answer is not None or self.refusal is not None
