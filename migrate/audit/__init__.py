"""`migrate audit`: runs a ported script, and reports the calls that mean something else now."""
