"""Named sizes as PyTorch's symbolic integers. This imports SymPy, which takes a second.

Like internals.py, it uses private interfaces of PyTorch's. Its symbols have no example values, so a
question that bypasses it is an error too.
"""
