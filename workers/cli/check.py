"""`streamnb check`."""
