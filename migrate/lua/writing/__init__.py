"""Turns the evaluator's statements into the text of a plug-in."""
