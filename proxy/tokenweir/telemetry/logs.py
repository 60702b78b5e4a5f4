"""Structured logs: one JSON object a line."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from tokenweir.telemetry.entry import Entry
from tokenweir.util.background_writer import BackgroundWriter, Report
from tokenweir.util.json_output import dump_json
from tokenweir.util.pipes import STDERR, STDOUT, LineQueue, write_all
from tokenweir_policies.core.costs import NANOS_PER_USD

_MAX_QUEUED_BYTES = 32 * 2**20
_ENTRY_BYTES = 1000


class RequestLog:
    """Writes to standard output from a thread, so that a slow reader stalls no request."""

    def __init__(self, report: Report) -> None:
        self.is_on = True
        self._lines = BackgroundWriter[Entry]("log", _write, report, max_bytes=_MAX_QUEUED_BYTES)

    def __call__(self, entry: Entry) -> None:
        if self.is_on:
            self._lines.add(entry, _ENTRY_BYTES)

    async def close(self) -> None:
        await self._lines.close()


def _write(entries: list[Entry]) -> None:
    write_all(STDOUT, b"".join([dump_json(_line(entry)) + b"\n" for entry in entries]))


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


class StderrLog(logging.Handler):
    """Writes from a thread, so that a full pipe stalls nobody who logs."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_JsonFormatter())
        self.lines = LineQueue(STDERR, self._describe_gap)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.lines.add(self.format(record))
        except (TypeError, ValueError):  # arguments that do not fit a library's message
            self.lines.add(self._warning(f"{record.pathname}:{record.lineno} could not log"))

    def _describe_gap(self, count: int) -> str:
        return self._warning(f"{count} log lines were dropped: standard error was not being read")

    def _warning(self, message: str) -> str:
        return self.format(logging.makeLogRecord({"msg": message, "levelname": "WARNING"}))


def log_to_stderr() -> LineQueue:
    """Returns the queue, for plain text and for a last `flush`."""
    handler = StderrLog()
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    return handler.lines
