"""`aliquot top`: what is in use, against what is booked."""
