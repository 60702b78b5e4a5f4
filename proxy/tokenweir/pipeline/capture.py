"""Writes requests and their replies to a file for `replay`, for the apps that ask for it."""

import codecs
import logging
from collections.abc import Callable

from msgspec import Raw

from tokenweir.apis.raw_json import encode
from tokenweir.config.model import Config
from tokenweir.telemetry.entry import Entry
from tokenweir.util.background_writer import BackgroundWriter, Report
from tokenweir.util.private_files import private_file
from tokenweir_policies.core.conversation import Choice

log = logging.getLogger(__name__)

CAPTURE_FILE, DISAGREEMENTS_FILE = "capture.jsonl", "disagreements.jsonl"
_MAX_QUEUED_BYTES = 64 * 2**20


class Capture:
    def __init__(self, config: Callable[[], Config], report: Report, name: str) -> None:
        self._config, self._name, self._is_full = config, name, False
        self._lines = BackgroundWriter[bytes](
            "capture", self._write, report, max_bytes=_MAX_QUEUED_BYTES
        )

    def add(self, entry: Entry, scope: bytes, request: bytes, reply: bytes) -> None:
        line = {name: getattr(entry, name) for name in ("time", "app", "scene", "endpoint")}
        bodies = {"request": Raw(request.removeprefix(codecs.BOM_UTF8)), "response": Raw(reply)}
        # In JSON, a line break can only be white space.
        text = encode(line | {"caller": scope[:8].hex()} | bodies).translate(None, b"\r\n")
        self._lines.add(text + b"\n", len(text))

    def add_answers(self, entry: Entry, requested: Choice, candidate: Choice) -> None:
        """Two answers to one request, on which a trial's models disagreed."""
        answers = {
            name: {"text": each.text, "calls": [[c.name, c.arguments] for c in each.calls]}
            for name, each in (("requested", requested), ("candidate", candidate))
        }
        text = encode({"request_id": entry.request_id, "app": entry.app} | answers)
        self._lines.add(text + b"\n", len(text))

    async def close(self) -> None:
        await self._lines.close()

    def _write(self, lines: list[bytes]) -> None:
        config = self._config()
        path = private_file(config.data_dir / self._name)
        was_full, self._is_full = self._is_full, path.stat().st_size >= config.capture_mb * 2**20
        if not self._is_full:
            with path.open("ab", buffering=0) as file:
                file.write(b"".join(lines))
        elif not was_full:
            log.warning("%s has reached capture_mb; move it away to resume capturing", path)
