"""`aliquot doctor`: checks what aliquot depends on, and what depends on it."""
