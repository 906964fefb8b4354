"""The programs that streamnb is compared with. Each runs as a process of its own."""
