"""Example inputs for a model: given by the user, or worked out from its layers."""
