"""Questions about the user's code that take more than one rule's file to answer."""
