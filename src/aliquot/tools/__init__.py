"""One folder for each command, and `files`, `pods`, `render` and `smoke`, which they share."""
