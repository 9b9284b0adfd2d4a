"""What the agent tells others: the Inventory, events, metrics and usage."""
