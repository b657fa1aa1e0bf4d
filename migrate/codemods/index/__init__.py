"""What the code of a whole project says, worked out without running any of it."""
