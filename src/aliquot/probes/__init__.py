"""Programs that are sent into pods. They need only the standard library and their bundle."""
