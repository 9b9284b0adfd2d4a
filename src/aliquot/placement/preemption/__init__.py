"""Who must leave, so that an urgent pod fits."""
