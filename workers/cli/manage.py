"""`streamnb manage`."""
