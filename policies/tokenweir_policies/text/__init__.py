"""Text helpers that several policies use."""
