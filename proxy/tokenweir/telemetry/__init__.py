"""The entry for each call, metrics, logs and health."""
