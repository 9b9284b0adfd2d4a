"""The node agent: inventory, device plugin and the hand-off to containers."""
