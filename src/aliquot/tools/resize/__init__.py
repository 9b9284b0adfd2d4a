"""`aliquot resize`."""
