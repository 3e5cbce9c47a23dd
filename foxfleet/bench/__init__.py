"""Benchmarks of each part of foxfleet, through the code that a run uses."""
