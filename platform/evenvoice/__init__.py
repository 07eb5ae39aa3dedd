"""Speaker-fair emotion regression, and speaker search with ordered binary codes."""
