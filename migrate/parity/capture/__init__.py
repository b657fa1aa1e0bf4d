"""Runs a model under observation, and stores what it computed."""
