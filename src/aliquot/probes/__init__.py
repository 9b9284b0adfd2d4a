"""Programs that are sent into pods. They need nothing but the standard library."""
