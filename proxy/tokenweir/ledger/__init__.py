"""The record of what was spent: one row per call, and totals that outlive the rows."""

LEDGER_FILE = "ledger.sqlite"


class LedgerError(Exception):
    """A ledger failure. The message holds no secret and no caller's text."""


class EncodingError(LedgerError):
    """The database cannot hold every name that callers may send."""


class BadBatchError(LedgerError):
    """The database works, but will never take this batch."""
