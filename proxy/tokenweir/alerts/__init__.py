"""Finds problems in the ledger, and sends each alert once."""
