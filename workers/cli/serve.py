"""`streamnb serve`."""
