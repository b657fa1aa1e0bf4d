"""Torch7's tensors, as PyTorch code. It shares nothing with the sandbox's version.

A tensor is a storage, a shape and a chain of views. A write to the whole makes a new variable, so
buffers, `resize` and `copy` vanish. A write to a part is a store into a copy that the code owns.
"""
