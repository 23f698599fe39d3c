"""Numbers as people type them on a command line."""


def read_number(text: str) -> float:
    """The value of text such as "0.03" or "8/255". Raises ValueError if it is neither kind."""
    above, slash, below = text.partition("/")
    try:
        return float(above) / float(below) if slash else float(above)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{text!r} is not a number, such as 0.03 or 8/255") from None
