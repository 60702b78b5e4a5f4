"""What a person has just said, whether it stands alone, and which language to answer in."""

import re
from typing import Any

from pydantic import model_validator

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.settings import Settings
from tokenweir_policies.text.identifiers import find_span
from tokenweir_policies.text.languages import has_chinese
from tokenweir_policies.text.tool_output import is_tool_output

_SENTENCE = re.compile(r"[^.!?。！？\n]+[.!?。！？]*")
_AWAITS_ANSWER = re.compile(
    r"[?？]|\b(?:let me know|tell me|send me|please|confirm|shall i|should i|if you|say the word"
    r"|i(?:'ll|’ll| will| can| could| suggest| propose|'m going to| am going to)|let's|next step)\b"
    r"|[吗呢]|请|是否|要不要|需不需要|告诉我|确认|我(?:可以|将|会|来|建议)|接下来|下一步|[:：]\s*$",
    re.IGNORECASE,
)
# These ask for nothing in particular, so whatever follows opens a new subject.
_OPEN_OFFER = re.compile(
    r"\b(?:how (?:else )?(?:can|may) i (?:help|assist|be of)|what (?:else )?can i (?:do|help)"
    r"|anything else|any (?:other|more|further) questions?|i can (?:help|answer)"
    r"|what would you like to know)\b"
    r"|有什么.{0,8}(?:帮|效劳)|还有(?:什么|其他|其它|别的)|随时|我可以(?:帮您?你?)?(?:查询|解答|回答)",
    re.IGNORECASE,
)
_ASKS_FOR_JSON = re.compile(
    r"\b(?:respond|reply|answer|output|return|format)\w*\b[^.\n]{0,40}\bjson"
    r"|json (?:only|format|object)"
    r"|(?:返回|输出|回复|回答)[^。\n]{0,20}json|json ?格式",
    re.IGNORECASE,
)
_MAX_READ_CHARS = 2_000


class LocalizedText(Settings):
    """A reply: one text, or one for each language."""

    en: str | None = None
    """For any message that is not in Chinese. A plain text in place of both keys serves all."""
    zh: str | None = None
    """For a message in Chinese."""

    @model_validator(mode="wrap")
    @classmethod
    def _read_plain_text(cls, given: Any, validate: Any) -> Any:
        is_plain = isinstance(given, str | int | float)
        wording = validate({"en": given, "zh": given} if is_plain else given)
        if not wording.en and not wording.zh:
            raise ValueError("write the reply's text, or {en: …, zh: …}")
        return wording

    def for_request(self, context: PolicyContext) -> str:
        messages = reversed(context.original.messages)
        asked = next((m for m in messages if m.role == "user" and not is_tool_output(m)), None)
        text = (user_text(context, asked) or asked.text) if asked else ""
        return (self.zh if has_chinese(text) else self.en) or self.en or self.zh or ""


def user_text(context: PolicyContext, message: Message) -> str | None:
    """A user's message without the app's template. None if the template is not there."""
    if (span := context.user_span) is None:
        return message.text
    found = find_span(message.text, span.after, span.before)
    return message.text[found].strip() if found else None


def standalone_question(context: PolicyContext, max_chars: int) -> str | None:
    """The last message, if it is a short text that opens a subject and any reply to it is prose."""
    prompt = context.original
    messages, options = prompt.messages, prompt.options
    last = messages[-1]
    if last.role != "user" or last.has_attachment:
        return None
    if (words := user_text(context, last)) is None or len(words) > max_chars:
        return None
    if options.needs_model or options.has_hidden_history or options.tool_choice == "required":
        return None
    if context.expects_json or instructions_match(prompt, _ASKS_FOR_JSON):
        return None
    earlier = (messages[at] for at in range(len(messages) - 2, -1, -1))
    before = next((message for message in earlier if message.role != "system"), None)
    return words if before is None or not _awaits_more(before) else None


def is_opening(prompt: Conversation) -> bool:
    """Nothing comes before the last message but instructions, and at most an offer of help."""
    if prompt.opening_end < len(prompt.messages):
        return False
    earlier = (message for message in prompt.messages[:-1] if message.role != "system")
    return all(_OPEN_OFFER.search(message.text, 0, _MAX_READ_CHARS) for message in earlier)


def instructions_match(prompt: Conversation, pattern: re.Pattern[str]) -> bool:
    for message in prompt.instructions:
        if (found := message.derived.get(pattern)) is None:
            found = message.derived[pattern] = bool(pattern.search(message.text))
        if found:
            return True
    return False


def _awaits_more(message: Message) -> bool:
    """An unanswered request, a task under way, or a question or proposal from the assistant."""
    if message.role != "assistant" or message.calls:
        return True
    awaits: bool | None = message.derived.get(_awaits_more)
    if awaits is None:
        awaits = message.derived[_awaits_more] = any(
            _AWAITS_ANSWER.search(sentence) and not _OPEN_OFFER.search(sentence)
            for sentence in _SENTENCE.findall(message.text[-_MAX_READ_CHARS:])
        )
    return awaits
