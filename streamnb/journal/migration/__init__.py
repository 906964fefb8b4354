"""Moving a store from format 1 to format 2, in place. Nothing else knows format 1."""
