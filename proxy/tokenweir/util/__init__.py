"""Threads, background writes, pipes, private files, safe labels and JSON output."""
