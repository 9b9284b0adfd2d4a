"""`aliquot bench`: what sharing a card costs."""
