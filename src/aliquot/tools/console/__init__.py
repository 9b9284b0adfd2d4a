"""`aliquot console`: records the history of use, and serves it."""
