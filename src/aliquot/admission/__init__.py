"""From a manifest to a Request and the rewritten object, as pure functions."""
