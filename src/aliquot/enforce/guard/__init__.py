"""The guard, which ends a tenant that has outgrown its slice, and what it has seen."""
