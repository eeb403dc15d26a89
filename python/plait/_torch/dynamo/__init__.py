"""Runs a graph of torch.compile's under PyTorch's autograd."""
