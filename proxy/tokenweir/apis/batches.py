"""The files and bodies of OpenAI's and Anthropic's batch APIs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import Raw

from tokenweir.apis.raw_json import read_field, split_body
from tokenweir.apis.usage import ReportedUsage, read_usage_report
from tokenweir.http.errors import ApiError

Fields = Mapping[str, Raw]


class BatchRequest(NamedTuple):
    fields: Fields
    has_output: bool = True


def requests_in_file(upload: bytes) -> Iterator[BatchRequest]:
    """From an upload of JSON Lines. The lines of the form around them are passed over."""
    for line in upload.splitlines():
        if (row := _row(line)) and (body := _inner(row, "body")):
            yield BatchRequest(body, "embeddings" not in (read_field(row, "url", str) or ""))


def requests_in_body(fields: Fields) -> Iterator[BatchRequest]:
    for row in read_field(fields, "requests", list[dict[str, Raw]]) or ():
        yield BatchRequest(_inner(row, "params"))


def read_result(line: bytes) -> tuple[str, ReportedUsage] | None:
    """The model and usage in one line of results. None for a request that was not billed."""
    row = _row(line)
    reply = _inner(row, "response").get("body") or _inner(row, "result").get("message")
    if reply is None or not (report := read_usage_report(bytes(reply))).reported:
        return None
    return read_field(_row(bytes(reply), "usage"), "model", str) or "", report


def _row(line: bytes, required: str = "custom_id") -> Fields:
    if required.encode() in line:
        with suppress(ApiError):
            return split_body(line).fields
    return {}


def _inner(fields: Fields, name: str) -> Fields:
    return read_field(fields, name, dict[str, Raw]) or {}
