"""`streamnb init`."""
