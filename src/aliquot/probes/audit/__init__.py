"""Looks at a card as a tenant does, and gathers what `aliquot audit` judges."""
