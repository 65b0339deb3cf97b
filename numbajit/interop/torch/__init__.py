"""PyTorch: its autograd, and `torch.compile`."""
