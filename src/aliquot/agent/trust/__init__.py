"""Scrubs a card when it passes from one trust domain to the next."""
