"""Chooses the conversations that get no savings, so that the savings can be measured."""

import hashlib

from tokenweir.reports.holdout import CELLS, cohort_number
from tokenweir.telemetry.entry import Entry
from tokenweir_policies.core.conversation import Conversation


def cohort_of(entry: Entry, request: Conversation, percent: float) -> int:
    """Below 0 if held out. The session identifies a conversation, else user and first message."""
    opening = b"" if entry.session else request.messages[request.opening_end - 1].digest
    identity = f"{entry.app}\n{entry.session or entry.end_user}\n".encode() + opening
    draw, cell = divmod(int.from_bytes(hashlib.sha256(identity).digest()[:8]), CELLS)
    return cohort_number(cell, round(percent * 100), is_held=draw % 10_000 < percent * 100)
