"""Rewrites that change no value. `writing/tidy.py` has their order."""
