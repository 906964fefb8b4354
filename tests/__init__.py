"""The test suite, and the local servers that it shares with the benchmarks."""
