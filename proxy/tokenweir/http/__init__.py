"""Errors, header rules, path parsing and the client session."""
