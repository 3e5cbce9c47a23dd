"""The learner service: mixers, TD targets, exploration rewards, checkpoints and the fleet's pacing."""
