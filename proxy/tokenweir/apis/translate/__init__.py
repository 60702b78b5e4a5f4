"""Translates a call from the client's API to the upstream's, and its reply back."""
