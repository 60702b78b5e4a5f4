"""What a policy is given, and what it gives back."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict, model_validator

from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.costs import ModelInfo, Usage
from tokenweir_policies.core.lab import Lab
from tokenweir_policies.core.records import Record, store_key
from tokenweir_policies.core.store import Store

Mode = Literal["enforce", "shadow", "off"]

_PER_TRY = frozenset(
    "x-stainless-retry-count x-stainless-timeout x-stainless-read-timeout x-request-id "
    "x-client-request-id x-ms-client-request-id traceparent tracestate b3 x-b3-traceid x-b3-spanid "
    "x-b3-parentspanid x-amzn-trace-id x-cloud-trace-context sentry-trace cache-control "
    "pragma x-datadog-trace-id x-datadog-parent-id x-correlation-id cf-ray x-request-start".split()
)
_AGENTS = re.compile(r"claude-(?:cli|code)/|codex[_ -]|opencode/", re.IGNORECASE)
_NO_CACHE = re.compile(r"no-cache|no-store|max-age=0+\b", re.IGNORECASE)


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _read_short_forms(cls, given: Any) -> Any:
        """`history: off` sets a mode, and a section with nothing under it counts as absent."""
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

    def check(self) -> None:
        """Raises `ValueError` if the settings are inconsistent after all layers are merged."""


class UserSpan(Settings):
    after: str = ""
    """The text just before the user's own words, in an app that wraps them in a template."""
    before: str = ""
    """The text just after the user's words. By default they run to the end of the message."""


class ModelClient(Protocol):
    """The models on the caller's upstream, and a way to make the proxy's own calls."""

    spent: int
    """What the calls made through this client have cost."""

    @property
    def cheap_model(self) -> str | None: ...

    @property
    def model_info(self) -> ModelInfo:
        """The price and traits of the model that `ask` calls."""

    def model_info_of(self, model: str) -> ModelInfo: ...

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        """The reply's text, or None if the call failed or was cut off. `policy` pays for it."""


class Observer(Protocol):
    def event(self, policy: str, name: str) -> None:
        """Counts a policy event in the metrics."""

    def failure(self, policy: str, error: Exception) -> None: ...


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


class RequestInfo(NamedTuple):
    """How a request arrived."""

    body: bytes = b""
    route: bytes = b""
    """What else decides how the request is handled: the path, scene and skipped policies."""
    idempotency_key: bytes = b""
    retries: int | None = None
    """The tries before this one, from a client that counts them."""
    headers: Mapping[str, str] = {}
    """Those that the vendor will get."""
    app: str = ""
    session: str = ""


@dataclass(slots=True, eq=False)
class PolicyContext:
    """One request on its way through the chain."""

    scope: bytes
    """Hash of the app and the caller's credential. It is part of every stored key."""
    original: Conversation
    model_info: ModelInfo
    now: float
    store: Store
    models: ModelClient
    observer: Observer
    request_info: RequestInfo
    lab: Lab | None = None
    user_span: UserSpan | None = None
    expects_json: bool = False
    """The app parses the reply as JSON, whether or not the request says so."""
    is_dry_run: bool = False
    """The prompt will not be sent, and no paid call may be made."""
    prompt: Conversation = field(init=False)
    key: bytes | None = None
    template: bytes = b""
    """The same for the requests that an app builds from one prompt."""
    setup_hash: bytes = b""
    repaired_hash: bytes = b""
    """Stands for `setup_hash` once a policy has repaired the tools or instructions."""
    inherited: Record | None = None
    is_kept_warm: bool = False
    """A policy has made the vendor keep the inherited request past its usual lifetime."""
    asked_lifetime: str = ""
    """The longer cache lifetime that the request asks for, such as `1h`."""
    cache_seconds: float = 0
    """How long the vendor keeps this prompt: as listed, as asked for, or as it has shown."""
    direct_reused_tokens: int = 0
    """What the vendor would have had of the client's own prompt, from any conversation."""
    uses_cache: bool = False
    """The vendor will cache this prompt, by itself or because it will carry markers."""
    reused_tokens: int = 0
    decisions: dict[str, Decision] = field(default_factory=dict)
    acted: dict[str, int] = field(default_factory=dict)
    """The policies that changed the request, and the tokens that each removed."""
    shadow_decisions: dict[str, Decision] = field(default_factory=dict)
    """What policies in shadow would have done, for those that need no dry run."""
    diverted_by: str | None = None
    """The policy that ended this request locally or sent it to another model."""
    tool_obstacle: str | None = None
    """Set if a later policy's change would keep the model from calling an added tool."""
    stopped_policies: tuple[str, ...] = ()
    """Those that have stopped betting on this template, since their bets lose."""
    first_reads: dict[bytes, bytes | None] = field(default_factory=dict)
    _request_key: bytes | None = None

    def __post_init__(self) -> None:
        self.prompt = self.original

    @property
    def is_repeat(self) -> bool:
        """The same messages were sent before: a retry, a regeneration or another sample."""
        return self.inherited is not None and self.inherited.length == len(self.original.messages)

    @property
    def is_growing(self) -> bool:
        return self.inherited is not None and not self.is_repeat

    @property
    def is_recent(self) -> bool:
        """The inherited request came within the lifetime of the vendor's cache."""
        last = self.inherited
        return last is not None and self.now - last.time < (last.seconds or self.cache_seconds)

    @property
    def keeps_setup(self) -> bool:
        """The client has sent the model, tools and instructions of the inherited request."""
        return self.inherited is not None and self.inherited.setup_hash == self.setup_hash

    @property
    def keeps_sent_setup(self) -> bool:
        """The same, for what the vendor gets."""
        last, ours = self.inherited, self.repaired_hash or self.setup_hash
        return last is not None and (last.repaired_hash or last.setup_hash) == ours

    @property
    def is_warm(self) -> bool:
        """The vendor should still have the inherited request in its cache."""
        return self.keeps_sent_setup and (self.is_recent or self.is_kept_warm)

    @property
    def ending(self) -> Decision | None:
        """The decision that ends the request without a model call, if there is one."""
        decision = self.decisions[self.diverted_by] if self.diverted_by else None
        return decision if decision and decision.ends_request else None

    @property
    def shared_by(self) -> tuple[str, DedupeRule] | None:
        """The policy that lets identical requests share this call, and its rule."""
        for name, decision in self.decisions.items():
            if decision.share:
                return name, decision.share
        return None

    @property
    def own_tool(self) -> tuple[str, OwnTool] | None:
        """The policy that has added a tool to the prompt, and that tool."""
        for name, decision in self.decisions.items():
            if decision.tool:
                return name, decision.tool
        return None

    @property
    def answered_key(self) -> bytes:
        """Set in the store while the requested model is known to answer this caller."""
        return b"%banswered %b" % (self.scope, self.original.model.encode())

    @property
    def continues_by_id_key(self) -> bytes:
        """Set in the store while this caller is known to continue from what the vendor stores."""
        return self.scope + b"continues by id"

    @property
    def matches_any_prefix_key(self) -> bytes:
        return b"%bany prefix %b" % (self.scope, self.original.model.encode())

    @property
    def matches_any_prefix(self) -> bool:
        """The vendor's own cache can end inside a message. One that charges for writes keeps only
        whole messages, unless it has shown otherwise."""
        has_shown = self.first_reads.get(self.matches_any_prefix_key)
        return not self.model_info.charges_for_writes or bool(has_shown)

    @property
    def is_self_managed(self) -> bool:
        """The client is an agent that looks after its own cache and history."""
        client = self.request_info.headers.get("user-agent", "")
        return bool(_AGENTS.match(client)) or self.original.dialect.manages_itself(self.original)

    @property
    def conversation_key(self) -> bytes:
        """The same for all of a conversation's turns, edits and side requests."""
        prompt, session = self.original, self.request_info.session.encode()
        opening = prompt.messages[prompt.opening_end - 1].digest
        return store_key(self.scope, b"conversation", prompt.model.encode(), session, opening)

    @property
    def kept_key(self) -> bytes:
        """Set in the store while a policy has the vendor keep this conversation."""
        return self.conversation_key + b"kept"

    @property
    def wants_fresh_reply(self) -> bool:
        """The client has said that no stored reply will do."""
        headers = self.request_info.headers
        return bool(_NO_CACHE.search(f"{headers.get('cache-control')} {headers.get('pragma')}"))

    @property
    def request_key(self) -> bytes:
        """The same for identical requests from one caller."""
        if self._request_key is None:
            self._request_key = store_key(
                self.scope, b"request", self.request_info.route, self.request_info.body
            )
        return self._request_key

    @property
    def exact_request_key(self) -> bytes:
        """Also covers the headers that the vendor will see, but for those that number a try."""
        headers = self.request_info.headers.items()
        seen = sorted(
            [(n, value) for name, value in headers if (n := name.lower()) not in _PER_TRY]
        )
        return store_key(self.request_key, repr(seen).encode())

    @property
    def likely_reused_tokens(self) -> int:
        """Counts the instructions too, which other conversations keep in the vendor's cache."""
        return max(self.reused_tokens, self.prompt.tokens_before(self.prompt.instructions_end))

    def previous_state(self, policy: str) -> msgspec.Raw | None:
        return self.inherited.states.get(policy) if self.inherited else None

    def prompt_cost(self, tokens: float, reused: float) -> float:
        prices = self.model_info.with_lifetime(self.asked_lifetime)
        return prices.prompt_cost(tokens, reused, cached=self.uses_cache)

    async def read_once(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The entries as this request first found them.

        A request may be decided several times, and must not take its own traces for another's.
        """
        known = self.first_reads
        if unread := [key for key in keys if key not in known]:
            known.update(zip(unread, await self.store.get_many(unread), strict=True))
        return [known[key] for key in keys]

    async def may_be_continued_by_id(self) -> bool:
        """Whether a later request may build on this one as the vendor stores it, out of sight."""
        options = self.original.options
        if options.has_hidden_history:
            return True
        return options.is_stored and any(await self.read_once([self.continues_by_id_key]))


S = TypeVar("S", bound=PolicySettings)


class Policy(Generic[S]):
    name: ClassVar[str]
    purpose: ClassVar[str]
    settings_type: ClassVar[type[PolicySettings]]

    # Traits, by which the rest of the code treats a policy without naming it.
    needs_dry_run: ClassVar[bool] = True
    """The saving shows only in a rewritten prompt, so shadow mode runs the chain a second time."""
    rewrites_prompt: ClassVar[bool] = True
    """The policy is paused for a while after a vendor refuses a rewritten request."""
    changes_model: ClassVar[bool] = False
    """If the model that the policy chose fails, the request goes to the requested one."""
    changes_tier: ClassVar[bool] = False
    """The policy changes the price of every token, and is credited with the difference."""
    makes_trials: ClassVar[bool] = False
    """The policy gets a `Lab`, and even the shortest conversation is followed from turn to turn."""
    controls_cache: ClassVar[bool] = False
    """The policy changes what the vendor caches, and is credited with the difference."""
    acts_on_agents: ClassVar[bool] = False
    """Without settings of its own, a policy leaves alone an agent that manages itself, unless this
    is set."""
    places_markers: ClassVar[bool] = False
    """While the policy runs, a vendor that caches only at markers counts as having a cache."""
    caps_output: ClassVar[bool] = False
    """In shadow, the policy is credited with the output above its cap."""
    runs_in_holdout: ClassVar[bool] = False
    """The policy runs in shadow on held-out conversations, so that findings can be compared."""
    may_cost_more: ClassVar[bool] = False
    """The policy's benefit is not counted as a saving, so a loss raises no alert."""
    parse_failure_flags: ClassVar[frozenset[str]] = frozenset()
    """The policy's flags that reports and alerts count as parse failures."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def expects_json(self) -> bool:
        """Whether the policy's settings say that the app parses every reply as JSON."""
        return False

    def missing_setting(self) -> str | None:
        """The setting that the policy needs before it can act, if that is not set."""
        return None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        """Decides about `context.prompt`. It never alters `context`, so a crash leaves no trace."""
        raise NotImplementedError

    async def on_shadow(self, context: PolicyContext) -> Decision | None:
        """What the policy would do. Called in shadow mode, unless `needs_dry_run` is set."""
        return await self.on_request(context)

    async def when_skipped(self, context: PolicyContext) -> Decision | None:
        """Applies only the operator's limits, which hold even when the policy is skipped."""
        return None

    async def reapply(self, context: PolicyContext) -> Decision | None:
        """Applies only what earlier turns decided, for a prompt that may no longer change."""
        return None


AnyPolicy = Policy[Any]
