"""Under the proxy's own vendor key, whatever one app stores at the vendor is open to all others."""

import re

from tokenweir.access import App
from tokenweir.errors import ApiError

STATELESS = re.compile(
    r"models|(?:chat/)?completions|responses(?:/input_tokens|/compact)?|messages(?:/count_tokens)?"
    r"|embeddings|moderations|rerank|audio/(?:speech|transcriptions|translations)"
    r"|images/(?:generations|edits|variations)"
)
# What a body says to refer to stored data, and the path that holds such data.
_REFERENCES = {
    word: (re.compile(b'"%b"%b' % (word, follows)), path)
    for word, follows, path in (
        (b"file_id", rb'\s*:\s*"', "files"),
        (b"file_ids", rb'\s*:\s*\[\s*"', "files"),
        (b"vector_store_ids", rb'\s*:\s*\[\s*"', "vector_stores"),
        (b"container", rb'\s*:\s*"', "containers"),
        (b"previous_response_id", rb'\s*:\s*"', "responses"),
        (b"item_reference", rb"", "responses"),
        (b"conversation", rb'\s*:\s*(?:\{\s*"id"\s*:\s*)?"', "conversations"),
    )
}
_ESCAPED_LETTER = re.compile(rb"\\u00(5[fF]|6[1-9a-fA-F]|7[0-9aA])")


def check_shared_use(app: App, method: str, path: str, body: bytes) -> None:
    is_listing = method == "GET" and path.partition("/")[0] == "models"
    if not (is_listing or (method == "POST" and STATELESS.fullmatch(path)) or app.may_use(path)):
        raise _closed(app, "This path reaches", path.partition("/")[0])
    if b"\\u00" in body:
        body = _ESCAPED_LETTER.sub(lambda escape: bytes([int(escape[1], 16)]), body)
    for word, (pattern, holder) in _REFERENCES.items():
        if word in body and pattern.search(body) and not app.may_use(f"{holder}/id"):
            raise _closed(app, f"`{word.decode()}` refers to", holder)


def _closed(app: App, what: str, holder: str) -> ApiError:
    message = (
        f"{what} what is stored at the vendor, which all apps share under the proxy's key. "
        f"An operator can allow it by adding `{holder}*` to apps.{app.name}.paths."
    )
    return ApiError(403, "path_not_allowed", message)
