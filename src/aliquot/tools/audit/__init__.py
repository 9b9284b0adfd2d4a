"""`aliquot audit`: how well a card separates its tenants."""
