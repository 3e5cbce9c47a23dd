"""The agent network, its observation encoders and the input normalizer."""
