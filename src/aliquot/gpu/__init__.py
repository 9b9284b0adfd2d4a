"""The way to NVIDIA's driver."""
