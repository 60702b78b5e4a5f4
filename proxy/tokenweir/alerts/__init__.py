"""Noticing trouble in the ledger, and telling people once."""
