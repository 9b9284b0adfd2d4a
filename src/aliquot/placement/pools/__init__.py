"""Which nodes of the autoscaled pools the waiting pods need."""
