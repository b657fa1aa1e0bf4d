"""Rewrites the IR."""
