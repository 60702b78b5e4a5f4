"""Threads, background writes, private files, safe labels and JSON output."""
