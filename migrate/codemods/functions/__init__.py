"""Ports autograd Functions: `classes` and `uses` look, `plan` decides, and the rest write."""
