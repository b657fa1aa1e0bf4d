"""The two things that are compared, and what they are run on."""
