"""Structured logs: one JSON object a line."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from tokenweir.telemetry.entry import Entry
from tokenweir.util.background_writer import BackgroundWriter
from tokenweir.util.json_output import dump_json
from tokenweir_policies.core.costs import NANOS_PER_USD

_MAX_QUEUED_BYTES = 32 * 2**20
_ENTRY_BYTES = 1000


class RequestLog:
    """Writes to standard output from a thread, so that a slow reader stalls no request."""

    def __init__(self) -> None:
        self.is_on = True
        self._lines = BackgroundWriter[Entry]("log", _write, max_bytes=_MAX_QUEUED_BYTES)

    def __call__(self, entry: Entry) -> None:
        if self.is_on:
            self._lines.add(entry, _ENTRY_BYTES)

    async def close(self) -> None:
        await self._lines.close()


def _write(entries: list[Entry]) -> None:
    sys.stdout.buffer.write(b"".join([dump_json(_line(entry)) + b"\n" for entry in entries]))
    sys.stdout.buffer.flush()


def _line(entry: Entry) -> dict[str, Any]:
    line = msgspec.structs.asdict(entry)
    cost, baseline = line.pop("cost"), line.pop("baseline")
    line["time"] = datetime.fromtimestamp(entry.time, UTC)
    line["seconds"] = round(entry.seconds, 4)
    line["usage"] = entry.usage._asdict()
    line["cost_usd"] = cost and cost / NANOS_PER_USD
    line["baseline_usd"] = baseline and baseline / NANOS_PER_USD
    for key in ("saved", "shadow_saved"):
        line[f"{key}_usd"] = {name: nanos / NANOS_PER_USD for name, nanos in line.pop(key).items()}
    return line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own message can quote a prompt or a key, so log only its location.
            line["error"] = type(error).__name__
            line["where"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        return dump_json(line).decode()


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("alembic").setLevel(logging.WARNING)
