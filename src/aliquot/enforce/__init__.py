"""The files through which the limiter is given its limits, for the agent and for `run`."""
