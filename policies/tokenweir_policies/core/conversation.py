"""The view of a request that policies work on, whichever API it arrived through."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from msgspec import Raw

from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.core.traits import ModelTraits

Role = Literal["system", "user", "assistant", "tool"]

END = 2**31
"""An offset that stands for the end of any message."""

_tokens_of = attrgetter("tokens")


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str


class Tool(NamedTuple):
    name: str
    """Empty for a tool that the vendor runs itself."""
    schema: bytes | None
    is_deferred: bool = False
    """The model sees it only once a tool search has found it."""


@dataclass(slots=True, eq=False)
class Message:
    """One message. Requests that send the same bytes share one instance, so never change it."""

    raw: bytes
    """The message as it goes on the wire."""
    role: Role
    """Developer messages count as `system`, and legacy function results as `tool`."""
    text: str
    tokens: int
    digest: bytes
    """Identifies what the model reads. Cache markers and JSON formatting are not part of it."""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    name: str = ""
    """Who wrote it, where several people or agents share a role."""
    has_attachment: bool = False
    """Carries an image, a file, audio or anything else that is not text."""
    marks: tuple[int, ...] = ()
    """Where in `text` its cache markers stand. A client's are taken to stand at `END`."""
    lifetime: str = ""
    """The longer cache lifetime that its marker asks for, such as `1h`."""
    has_reasoning: bool = False
    is_signed: bool = False
    """Carries signed thinking, so nothing sent before it may change."""
    is_field: bool = False
    """Instructions from a separate request field. In Responses, a marker makes them a message."""
    tools: tuple[Tool, ...] = ()
    """The tools that it offers from here on."""
    effort: str | None = None
    """The reasoning effort that it sets from here on."""
    derived: dict[Hashable, Any] = field(default_factory=dict)
    """A cache of values that policies have computed from this message."""

    @property
    def has_marker(self) -> bool:
        return bool(self.marks)


class Preamble(NamedTuple):
    """What the model reads before the messages: tool definitions and the output schema."""

    digest: bytes = b""
    tokens: int = 0
    text: str = ""
    tools: tuple[Tool, ...] = ()
    """Ends with those that messages offer, whose tokens count with their message."""
    marks_tools: bool = False
    directs_cache: bool = False
    """A field of the request says how the vendor is to cache it."""
    lifetime: str = ""
    """The longer cache lifetime that such a field asks for."""


class Options(NamedTuple):
    """A request's options, apart from its messages. None means the vendor's default."""

    is_stream: bool = False
    choices: int = 1
    max_tokens: int | None = None
    temperature: float | None = None
    effort: str | None = None
    later_effort: str | None = None
    """Set by the last message that changes the effort, and overrides `effort`."""
    thinking_tokens: int | None = None
    """Set when a field other than effort controls thinking. 0 is off."""
    has_thinking_budget: bool = False
    """The request names that number itself, and its cap must then be higher."""
    verbosity: str | None = None
    wants_json: bool = False
    schema: bytes | None = None
    tool_choice: Literal["auto", "none", "required"] = "auto"
    named_tools: tuple[str, ...] = ()
    """The tools that `tool_choice` forces or allows."""
    needs_model: bool = False
    """Asks for something that only the model named can give, such as log probabilities."""
    has_hidden_history: bool = False
    """The vendor holds earlier turns that the request does not show."""
    is_deferred: bool = False
    """The client fetches the answer later, so the reply reports no usage."""
    is_stored: bool = False
    """The vendor keeps this request, and a later one can continue from it by its id."""
    has_stop: bool = False
    has_inline_tools: bool = False
    """Some of its messages or options bring tools, which may be hosted ones."""
    has_side_effects: bool = False
    """It asks the vendor to do more than answer: to keep a copy, or to call a server."""
    skips_cache: bool = False
    service_tier: str | None = None

    def thinks_on(self, traits: ModelTraits) -> bool:
        if self.thinking_tokens is not None:
            return self.thinking_tokens > 0
        return traits.thinks_at(self.later_effort or self.effort)


class Choice(NamedTuple):
    """One answer in a reply."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    end: Literal["finished", "cut", "refused", "failed"] = "finished"


class Marks(NamedTuple):
    """How one message is prepared for the vendor's cache. Each offset follows a line's end."""

    cuts: tuple[int, ...] = ()
    """Where its text is divided into parts."""
    marked: tuple[int, ...] = (END,)
    """The parts that end here get a marker."""
    as_breakpoints: bool = False


class Dialect(Protocol):
    """Writes messages in one API's format. Edits keep every field that they do not name."""

    takes_effort_beside_tools: ClassVar[bool]
    """Every model that takes an effort through this API takes it in a request with tools."""

    def manages_itself(self, prompt: "Conversation") -> bool:
        """Whether the request shows an agent that looks after its own cache and history."""

    def compose(self, role: Role, text: str, *, with_reasoning: bool = False) -> Message: ...

    def edit_text(self, message: Message, edit: Callable[[str], str]) -> Message:
        """Applies `edit` to each text part."""

    def replace_text(self, message: Message, text: str) -> Message:
        """Puts `text` in place of all its text parts."""

    def append_text(self, message: Message, text: str) -> Message: ...

    def compose_closing(self, role: Role, text: str) -> Message:
        """A message for `Conversation.closing`."""

    def leading_text(self, message: Message) -> str:
        """As much of `message.text` as comes before any attachment, with its last line ended."""

    def mark_for_cache(self, message: Message, marks: "Marks") -> Message | None:
        """None if the message has nowhere to carry a marker."""

    def mark_tools(self, prompt: "Conversation") -> "Conversation":
        """Puts a cache marker after the tools."""

    def with_lifetime(self, prompt: "Conversation", lifetime: str) -> "Conversation":
        """Makes every cache marker ask for this lifetime."""

    def order_tools(self, prompt: "Conversation", order: Sequence[int]) -> "Conversation":
        """`order` lists the tools' present positions."""

    def with_effort(self, message: Message, effort: str) -> Message:
        """For a message that sets an effort."""

    def keep_tools(self, prompt: "Conversation", names: Collection[str]) -> "Conversation": ...

    def has_unusual_fields(self, prompt: "Conversation") -> bool:
        """Whether the request has a field that is not known to leave tool calls alone."""

    def add_tool(self, prompt: "Conversation", function: Mapping[str, Any]) -> "Conversation":
        """Offers one more function, after the client's own."""


@dataclass(slots=True, eq=False)
class Conversation:
    dialect: Dialect
    model: str
    fields: Mapping[str, Raw]
    """The whole request in the dialect's format, unparsed and in the client's order."""
    preamble: Preamble
    messages: Sequence[Message]
    options: Options
    adjusted: frozenset[str] = frozenset()
    """The options that policies have set. The dialect serializes them into the request."""
    closing: Message | None = None
    """Follows the messages in this request alone, so it is no part of what the vendor reuses."""
    repeats_closing: bool = False
    """It also stands before each signed reply, as it did when that reply was made."""
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = self.preamble.tokens + total_tokens(self.sent_messages)

    @property
    def sent_messages(self) -> Sequence[Message]:
        if (closing := self.closing) is None:
            return self.messages
        if not self.repeats_closing:
            return [*self.messages, closing]
        groups = ((closing, each) if each.is_signed else (each,) for each in self.messages)
        return [*chain.from_iterable(groups), closing]

    def with_messages(self, messages: Sequence[Message]) -> "Conversation":
        head = self.dialect, self.model, self.fields, self.preamble
        closing = self.closing, self.repeats_closing
        return Conversation(*head, messages, self.options, self.adjusted, *closing)

    def with_options(self, **values: Any) -> "Conversation":
        options = self.options._replace(**values)
        return replace(self, options=options, adjusted=self.adjusted.union(values))

    def for_model(self, model: str, info: ModelInfo) -> "Conversation":
        """The prompt for another model, with its options fitted to what that model accepts.

        The dialect leaves out refused sampling parameters, since they depend on the final effort.
        """
        traits, options = info.traits, self.options
        effort = options.effort if traits.efforts else None
        fitted: dict[str, Any] = {"effort": effort and traits.nearest_effort(effort)}
        if not traits.takes_verbosity:
            fitted["verbosity"] = None
        if (options.temperature or 0) > traits.max_temperature:
            fitted["temperature"] = traits.max_temperature
        # Another model may use another field name for the output cap.
        moved = replace(self, model=model, adjusted=self.adjusted | {"model", "max_tokens"})
        if self.closing and self.closing.role == "system" and not traits.takes_later_system:
            moved = replace(moved, closing=None).with_instruction(self.closing.text)
        return moved.with_options(**fitted)

    def with_instruction(self, text: str) -> "Conversation":
        """Appends to the leading instructions, since some models take only one system message."""
        messages, end = list(self.messages), self.instructions_end
        if not end:
            return self.with_messages([self.dialect.compose("system", text), *messages])
        messages[end - 1] = self.with_ending(messages[end - 1], text)
        return self.with_messages(messages)

    def with_ending(self, message: Message, text: str) -> Message:
        """`message` with a paragraph added."""
        known: tuple[str, Message] | None = message.derived.get("ending")
        if known is None or known[0] != text:
            known = message.derived["ending"] = text, self.dialect.append_text(message, text)
        return known[1]

    def tokens_before(self, index: int) -> int:
        return self.preamble.tokens + total_tokens(self.messages[:index])

    @property
    def instructions_end(self) -> int:
        """The number of leading system messages."""
        for index, message in enumerate(self.messages):
            if message.role != "system":
                return index
        return len(self.messages)

    @property
    def instructions(self) -> list[Message]:
        """Every system message, wherever it stands."""
        return [message for message in self.messages if message.role == "system"]

    @property
    def opening_end(self) -> int:
        """The index just after the first user message."""
        for index, message in enumerate(self.messages):
            if message.role == "user":
                return index + 1
        return len(self.messages)

    @property
    def is_signed(self) -> bool:
        return any(map(attrgetter("is_signed"), self.messages))

    @property
    def has_hosted_tools(self) -> bool:
        """The vendor may act by itself while it answers, as on a search engine or an MCP server."""
        is_listed = not all(tool.name for tool in self.preamble.tools)
        return is_listed or self.options.has_inline_tools

    @property
    def has_tool_results(self) -> bool:
        return "tool" in map(attrgetter("role"), self.messages)

    @property
    def has_markers(self) -> bool:
        preamble = self.preamble
        is_in_a_field = preamble.marks_tools or preamble.directs_cache
        return is_in_a_field or any(map(attrgetter("marks"), self.messages))

    @property
    def lifetime(self) -> str:
        """The cache lifetime that it asks for. Of several markers, the last covers the history."""
        marked = filter(attrgetter("marks"), reversed(self.messages))
        return self.preamble.lifetime or next((message.lifetime for message in marked), "")


def tokens_of(choice: Choice) -> int:
    return count_tokens(choice.text + "".join(f" {c.name} {c.arguments}" for c in choice.calls))


def total_tokens(messages: Sequence[Message]) -> int:
    return sum(map(_tokens_of, messages))


def starts_group(messages: Sequence[Message], index: int) -> bool:
    """Whether a cut just before `index` keeps every reply whole and with its tool results."""
    role = messages[index].role
    return role != "tool" and not (index and role == "assistant" == messages[index - 1].role)


def tool_results(messages: Sequence[Message]) -> Iterator[tuple[int, ToolCall | None]]:
    """Each result's index and its call. Clients reuse ids, so the nearest call with the id wins."""
    calls: dict[str, ToolCall] = {}
    for index, message in enumerate(messages):
        if message.calls:
            for call in message.calls:
                calls[call.id] = call
        elif message.role == "tool":
            yield index, calls.get(message.call_id)


def as_system_text(text: str) -> str:
    """Marks an instruction that has to travel in a user message."""
    return f"<system_message>\n{text}\n</system_message>"
