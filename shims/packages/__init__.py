"""The layers of other packages and of well-known model releases."""
