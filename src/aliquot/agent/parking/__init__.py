"""The node's side of `park-after`."""
