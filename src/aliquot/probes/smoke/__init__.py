"""Uses a GPU as a tenant would."""
