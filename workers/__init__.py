"""The programs: trainer, merger, scorer and the command line."""
