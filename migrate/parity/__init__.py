"""Records the old side, compares a port with it, and says where and why they differ."""
