"""What is booked, used and waiting, as typed reports."""
