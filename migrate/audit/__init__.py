"""`migrate audit`: runs a script with the old meaning put back, and mends it."""
