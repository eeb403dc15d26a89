"""Everything that needs PyTorch. docs/pytorch.md is the manual, and ends with a map of this."""
