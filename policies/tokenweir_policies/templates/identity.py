"""Names the template that a request was built from.

Requests share a template if they have the same model, tools and first words. Until several
conversations have begun with those words, they may be one customer's or one document's, and so
the request goes with the app's other requests for that model.
"""

import functools
import re
from zlib import crc32

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.records import KEY_BYTES, store_key

LEARNING_SECONDS = 7 * 86_400
"""How long what has been learnt of a template outlasts its last request."""

_FIRST_CHARS = 200
_MIN_CONVERSATIONS = 8
_DIGITS = re.compile(r"\d+")


def candidate_template(scope: bytes, prompt: Conversation) -> bytes:
    """Two hashes: of the caller and model, and then of the tools and first words."""
    common = store_key(scope, b"template", prompt.model.encode())
    return common + store_key(_first_words(prompt.messages[0]), tool_names(prompt))


def tool_names(prompt: Conversation) -> bytes:
    """The same in whatever order the tools are listed."""
    return " ".join(sorted([tool.name for tool in prompt.preamble.tools])).encode()


def confirm_template(context: PolicyContext, candidate: bytes, stored: bytes | None) -> bytes:
    """Counts a new conversation. `stored` is the store's entry for `candidate`."""
    conversations = int(stored or 0)
    if context.inherited is None:
        count = min(conversations + 1, _MIN_CONVERSATIONS)
        context.store.put(candidate, b"%d" % count, LEARNING_SECONDS)
    return candidate if conversations >= _MIN_CONVERSATIONS else candidate[:KEY_BYTES]


def learning_keys(context: PolicyContext, subject: bytes) -> list[bytes]:
    """The template's key for `subject`, and the one to start from while that holds nothing."""
    return [context.template + subject, context.template[:KEY_BYTES] + subject]


def _first_words(message: Message) -> bytes:
    digest: bytes | None = message.derived.get(_first_words)
    if digest is None:
        words = _DIGITS.sub("", message.text[: 2 * _FIRST_CHARS])[:_FIRST_CHARS]
        digest = message.derived[_first_words] = store_key(b"", words.encode())
    return digest


def tool_definitions(prompt: Conversation) -> bytes:
    """Changes with any word of the tools or the output schema, and not with their order."""
    return _sum_of_pieces(prompt.preamble.text) + tool_names(prompt)


@functools.lru_cache(64)
def _sum_of_pieces(text: str) -> bytes:
    return b"%d" % sum(map(crc32, text.encode().translate(None, b"[]").split(b",")))
