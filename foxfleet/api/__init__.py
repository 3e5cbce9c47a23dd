"""The Python API, which the package `foxfleet` exports."""
