"""The part of pysc2 that the SMAC adapter touches."""
