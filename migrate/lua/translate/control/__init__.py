"""Branches and loops that depend on what is only known at run time."""
