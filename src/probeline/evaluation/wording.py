"""How figures and names are written, in the terminal and in the report alike."""

from probeline.metrics import Interval

MISTAKE = {"benign": "false alarms", "hard_negative": "false alarms", "positive": "misses"}
ABSENT = "-"


def visible(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or reorder a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def percent(rate: float | None, digits: int = 2) -> str:
    """A rate that is not zero never reads as zero."""
    if rate is None:
        return ABSENT
    return f"<{10**-digits:.{digits}f}%" if 0 < 100 * rate < 10**-digits / 2 else f"{100 * rate:.{digits}f}%"


def percents(interval: Interval | None) -> str:
    return f"{100 * interval.low:.2f}-{100 * interval.high:.2f}%" if interval else ABSENT


def decimal(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.3f}"


def decimals(interval: Interval | None) -> str:
    return f"{interval.low:.3f}-{interval.high:.3f}" if interval else ABSENT
