"""Turns shims into a folder of standalone code: trace, structure, merge, render, verify."""
