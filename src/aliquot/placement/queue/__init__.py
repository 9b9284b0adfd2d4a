"""The pods that wait, and which of them a freed place wakes."""
