"""MIG instances that are made for pods."""
