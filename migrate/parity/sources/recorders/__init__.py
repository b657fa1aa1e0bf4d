"""Scripts that run in the old interpreters. They are shipped, and never imported here."""
