"""The criteria, a file per family."""
