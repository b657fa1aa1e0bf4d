"""Turns the IR into the source of model.py."""
