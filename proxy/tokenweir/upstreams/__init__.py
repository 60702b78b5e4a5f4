"""Calls a vendor: keys, timeouts, circuit breaker and prices."""
