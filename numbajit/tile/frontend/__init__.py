"""Evaluates a tiled function to a graph in which whole tiles are values."""
