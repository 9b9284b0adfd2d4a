"""The node's side of a resize, of `grow-to` and of `reclaim-after`."""
