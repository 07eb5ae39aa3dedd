"""Fair emotion regression."""
