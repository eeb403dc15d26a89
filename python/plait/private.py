"""Differentially private training of PyTorch models. docs/private.md is the manual.

It needs the extra `plait[private]`.
"""

from plait._accounting import Accountant
from plait._torch.private.training import PrivateTraining, Step

__all__ = ["Accountant", "PrivateTraining", "Step"]
