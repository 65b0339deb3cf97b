"""Runs a body as an instrumented copy, to see all that it reads, writes and calls."""
