"""Adapters to systems that schedule or compile work themselves."""
