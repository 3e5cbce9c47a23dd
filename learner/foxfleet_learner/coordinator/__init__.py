"""The learner's side of the fleet: streams, rate limiting, evaluation and the main loop. It needs no torch."""
