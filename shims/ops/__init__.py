"""Old compiled ops, in plain torch."""
