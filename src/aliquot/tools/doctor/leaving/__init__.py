"""`doctor --leaving`: what would stop working without aliquot."""
