"""The wire formats behind the conversation view."""
