"""The report of `aliquot bench`, for a terminal and for a browser."""
