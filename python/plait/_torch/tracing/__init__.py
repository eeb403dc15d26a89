"""Runs PyTorch code without data, and records each op that it calls as a Node."""
