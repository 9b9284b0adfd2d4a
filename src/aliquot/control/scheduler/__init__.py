"""The scheduler extender: a cache of bookings, a queue of waiting pods, and preemption."""
