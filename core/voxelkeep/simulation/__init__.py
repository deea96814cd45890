"""A simulated participant for the demo, the tests and the benchmarks."""
