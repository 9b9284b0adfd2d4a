"""Moves idle slices' GPU memory to the host, and back at their next call."""
