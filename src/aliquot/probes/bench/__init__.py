"""Measures what sharing a card costs."""
