"""Reads, writes and translates Chat Completions, Responses and Messages. No network."""
