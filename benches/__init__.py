"""weir beside its baselines, on one real broker. docs/performance.md has the method."""
