"""The Python that a translation is made of: typed statements over `ast` expressions."""
