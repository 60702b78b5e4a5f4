"""A vendor that exists only here, for the demo, forecasts and benchmarks."""
