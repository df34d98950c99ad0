"""Devices, ranks, isolation, the console, extras and safe writes."""
