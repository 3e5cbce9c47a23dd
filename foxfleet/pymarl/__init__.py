"""Import of configs from PyMARL and its forks."""
