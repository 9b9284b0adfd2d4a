"""`aliquot usage`: who booked and used what in a month."""
