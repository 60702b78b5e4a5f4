"""Chat Completions, carried over Anthropic's Messages API."""
