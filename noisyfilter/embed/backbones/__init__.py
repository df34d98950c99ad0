"""Pretrained networks, a file for each kind of input."""
