"""Old compiled ops: which they are, and what takes their place."""
