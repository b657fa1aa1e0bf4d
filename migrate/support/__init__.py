"""Leaves that every part may import. None of them imports torch."""
