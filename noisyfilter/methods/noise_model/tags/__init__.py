"""The noise model for sets of tags."""
