"""The node's Allocations, and the files that give each container its slices."""
