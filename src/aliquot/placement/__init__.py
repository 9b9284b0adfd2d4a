"""From a Request and Inventories to an Assignment, as pure functions."""
