"""The history of use: who booked and used what, in SQLite. Nothing that runs depends on it."""
