"""Timings beside other libraries. docs/benchmarks.md has the commands and the results."""
