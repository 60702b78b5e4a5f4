"""Runs the policies in order, and works out what each saved."""
