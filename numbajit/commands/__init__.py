"""The commands of `python -m numbajit`. Each has a `run` that returns the exit status."""
