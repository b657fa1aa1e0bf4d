"""Finds PyTorch code for each Lua layer. Nothing is taken that the witness rejects."""
