"""Runs a body on stand-ins, and records its paths and the guards on them."""
