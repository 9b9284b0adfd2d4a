"""Commands that measure or check a machine or a cluster."""
