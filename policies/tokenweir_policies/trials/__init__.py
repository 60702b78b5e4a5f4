"""The evidence on whether a cheaper model can take over a task. It holds counts, and no text."""
