"""Whether a pod fits a node, and why not."""
