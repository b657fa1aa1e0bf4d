"""One rule to a file. Each registers itself, with its explanation and an example."""
