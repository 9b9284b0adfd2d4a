"""`aliquot inspect`: what is booked, on offer and within quota."""
