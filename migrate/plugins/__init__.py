"""Layers of the user's own: loading a plug-in, and writing its skeleton."""
