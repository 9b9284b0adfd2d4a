"""Which node and which card a pod should get."""
