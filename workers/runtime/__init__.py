"""What every worker shares: its loop, its host, its metrics and its probes."""
