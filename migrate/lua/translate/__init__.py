"""Reads a class's Lua with an example in tow, and writes the PyTorch that it amounts to."""
