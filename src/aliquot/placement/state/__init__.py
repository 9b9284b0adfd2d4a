"""What is booked on each node and against each quota."""
