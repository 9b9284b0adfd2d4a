"""The MPS daemons of this node's cards."""
