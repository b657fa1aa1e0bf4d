"""Traces shims into the IR."""
