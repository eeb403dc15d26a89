"""DP-SGD for PyTorch models, on `clipped_grad` and `add_secure_noise`."""
