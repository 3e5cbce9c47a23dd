"""Version 1 of the protocol. `make stubs` regenerates the stubs from the .proto files."""
