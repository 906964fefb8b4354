"""A model as the store keeps it: its header, commits, checkpoints and snapshots."""
