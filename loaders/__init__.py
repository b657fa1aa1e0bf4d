"""Bytes to plain objects and back: Torch7 files and early PyTorch checkpoints. Knows no layers."""
