"""Injecting random faults into a real run, and auditing its run directory."""
