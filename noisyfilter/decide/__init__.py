"""From features to decisions: what a method is shown, and what is done with its verdict."""
