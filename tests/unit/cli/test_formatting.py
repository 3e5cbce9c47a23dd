"""Number formatting."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foxfleet.formatting import format_number


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0.00"), (-0.0, "0.00"), (0.1, "0.10"), (-1234.567, "-1234.57"), (0.002, "0.00200"), (-3e-7, "-3.00e-07")],
)
def test_format_number_returns_expected_text(value, expected):
    assert format_number(value) == expected


@given(st.integers(-9999, 9999), st.integers(-20, 6))
def test_format_number_relative_error_is_at_most_five_percent(mantissa, exponent):
    value = mantissa * 10.0**exponent
    assert float(format_number(value)) == pytest.approx(value, rel=0.05, abs=0)
