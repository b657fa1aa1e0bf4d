"""The layer itself: its saved fields, the code around it, and what it keeps between calls."""
