"""A run's settings: their schema, the presets, and reading them from YAML and the command line."""
