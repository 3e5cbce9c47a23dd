"""Rendering of a trained policy's episode as a video or a row of frames."""
