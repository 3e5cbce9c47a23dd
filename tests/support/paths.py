"""Directories that tests read."""

from pathlib import Path

SUPPORT = Path(__file__).parent
FIXTURES = SUPPORT.parent / "fixtures"
REPOSITORY = SUPPORT.parents[1]
