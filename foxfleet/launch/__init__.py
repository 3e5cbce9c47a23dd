"""Running the three services as processes on this machine."""

LAUNCHER_PIPE = "FOXFLEET_LAUNCHER_PIPE"
"""The variable that holds the descriptor of a pipe whose other end the launcher keeps open."""
