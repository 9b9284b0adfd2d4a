"""The smoke test: a small pod that uses a GPU as a tenant would."""
