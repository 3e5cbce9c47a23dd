"""The record format of episodes, and its validation."""
