"""What a policy is given: one request, and what is known about it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import msgspec

from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.core.decision import (
    Decision,
    DedupeRule,
    OwnTool,
)
from tokenweir_policies.core.lab import Lab
from tokenweir_policies.core.records import Record, store_key
from tokenweir_policies.core.settings import UserSpan
from tokenweir_policies.core.store import Store

_PER_TRY = frozenset(
    "x-stainless-retry-count x-stainless-timeout x-stainless-read-timeout x-request-id "
    "x-client-request-id x-ms-client-request-id traceparent tracestate b3 x-b3-traceid x-b3-spanid "
    "x-b3-parentspanid x-amzn-trace-id x-cloud-trace-context sentry-trace cache-control "
    "pragma x-datadog-trace-id x-datadog-parent-id x-correlation-id cf-ray x-request-start".split()
)
_AGENTS = re.compile(r"claude-(?:cli|code)/|codex[_ -]|opencode/", re.IGNORECASE)
_NO_CACHE = re.compile(r"no-cache|no-store|max-age=0+\b", re.IGNORECASE)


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
