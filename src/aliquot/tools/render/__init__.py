"""Text and pages that several commands share."""
