"""Number formatting shared by reports and the command line."""

_FIXED_POINT_MINIMUM = 0.1


def format_number(value: float) -> str:
    """Format `value` with two decimals, or with three significant digits if `0 < abs(value) < 0.1`."""
    return f"{value:#.3g}" if 0 < abs(value) < _FIXED_POINT_MINIMUM else f"{value:z.2f}"
