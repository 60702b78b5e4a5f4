"""Budgets, rate limits and the memory limit. No request header can skip these."""
