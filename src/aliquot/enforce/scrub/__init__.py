"""Overwrites a card's free memory between trust domains."""
