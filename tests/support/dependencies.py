"""Handling of test dependencies that are not installed."""

import os

import pytest


def skip_or_fail(reason):
    """Skip the test with `reason`, or fail it in CI, where a skip would hide missing coverage."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
