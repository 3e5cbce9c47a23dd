"""Learning algorithms and their losses."""
