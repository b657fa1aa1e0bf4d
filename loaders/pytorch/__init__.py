"""PyTorch's checkpoint formats, read without running their pickles."""
