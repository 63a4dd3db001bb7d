def rounded(value: float, places: int) -> float:
    """As `round`."""

def significant(value: float, digits: int) -> float:
    """Rounded to that many digits."""

def fixed(value: float, places: int) -> str:
    """As the format `.5f` gives it, for 5 places."""
