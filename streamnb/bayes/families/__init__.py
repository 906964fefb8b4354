"""The families: what each adds up, and how it scores."""
