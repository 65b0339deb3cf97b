"""Reverse mode over the traced graph: `grad` and its kin, and nodes for PyTorch's autograd."""
