"""Performance code. Nothing here changes what is computed beyond rounding."""
