"""Compares a port with the old model. `check_cached` is all that conversion may use of it."""

from migrate.parity.sources.cached_outputs import check_cached

__all__ = ["check_cached"]
