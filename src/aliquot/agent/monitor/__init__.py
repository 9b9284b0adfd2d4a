"""Watches running containers and the cards' health, and runs the guard."""
