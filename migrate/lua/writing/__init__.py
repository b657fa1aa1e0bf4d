"""Turns a `Program` into the text of a plug-in."""
