"""Reading users' files, and planning without a cluster."""
