"""The files through which the limiter is given its limits, and their correction."""
