"""`streamnb replay`."""
