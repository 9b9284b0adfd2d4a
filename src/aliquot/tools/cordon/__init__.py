"""`aliquot cordon`, `uncordon` and `drain`."""
