"""What holds a tenant to its slice, for the agent and for `run`."""
