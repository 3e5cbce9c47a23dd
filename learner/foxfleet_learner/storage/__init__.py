"""What the learner writes to the run directory: checkpoints and metrics."""
