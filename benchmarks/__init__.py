"""Side-by-side timings against peers. See docs/benchmarks.md."""
