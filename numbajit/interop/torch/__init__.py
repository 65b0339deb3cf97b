"""Kernels inside `torch.compile`, and our back end for it."""

# This loads `dynamo.py`, which must not find one of its own imports half done.
import torch._dynamo  # noqa: F401
