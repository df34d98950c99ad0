"""The noise model for regression targets."""
