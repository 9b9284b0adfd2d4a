"""Runs a probe as a pod on a node of a cluster."""
