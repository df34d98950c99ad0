"""The filter inside a training loop. No other folder keeps state between passes."""
