"""Runs the port on the old side's tensors, and decides which layer is at fault."""
