"""Measures the links between a machine's cards, and to its host."""
