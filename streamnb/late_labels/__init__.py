"""Labels that come later, with only the id of their event."""
