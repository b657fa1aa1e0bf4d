"""Writes a conversion's files, and verifies them."""
