"""Holds a PyTorch layer to the author's Lua, on probes that are steered into its branches."""
