"""The form between PyTorch and Plait: ATen ops without mutation, and what reads or rewrites it."""
