"""The evidence of which PyTorch some code was written for: pins, the README, git and the code."""
