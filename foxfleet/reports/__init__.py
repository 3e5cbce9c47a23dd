"""Run comparison: a self-contained HTML report, with figures and tables as separate files."""
