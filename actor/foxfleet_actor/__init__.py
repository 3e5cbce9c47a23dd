"""The actor service: environments, rollouts and greedy evaluation."""
