"""`aliquot park` and `aliquot wake`."""
