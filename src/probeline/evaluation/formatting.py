"""How figures, names and tables are written, in the terminal and in reports."""

import io
from collections.abc import Sequence

import regex
from rich.console import Console
from rich.table import Table
from rich.text import Text

from probeline.metrics import Interval

MISTAKE = {"benign": "false alarms", "hard_negative": "false alarms", "positive": "misses"}
ABSENT = "-"
# Joiners shape emoji and scripts. Tags spell a region's flag, and anywhere else they hide text from the reader.
HIDDEN = regex.compile(
    r"(\r\n|\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f)|(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}]"
)
WIDTH = 100


def visible(text: str) -> str:
    """A name on one line of plain characters, which cannot move the cursor or reorder the line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def readable(text: str) -> str:
    """Spell out the characters that would be invisible, or that would reorder the text around them."""
    return text if text.isprintable() else HIDDEN.sub(lambda found: found[1] or ascii(found[0])[1:-1], text)


def percent(rate: float | None, digits: int = 2) -> str:
    """The rate as a percentage. One that would round to 0 but is not 0 is shown as in <0.01%."""
    if rate is None:
        return ABSENT
    return f"<{10**-digits:.{digits}f}%" if 0 < 100 * rate < 10**-digits / 2 else f"{100 * rate:.{digits}f}%"


def percents(interval: Interval | None, digits: int = 2) -> str:
    return f"{100 * interval.low:.{digits}f}-{100 * interval.high:.{digits}f}%" if interval else ABSENT


def decimal(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.3f}"


def decimals(interval: Interval | None) -> str:
    return f"{interval.low:.3f}-{interval.high:.3f}" if interval else ABSENT


def text_table(header: Sequence[str], lines: Sequence[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns align left. Only the first, which holds users' names, wraps."""
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="left" if index < words else "right", overflow="fold", no_wrap=index > 0)
    for line in lines:
        table.add_row(*(Text(visible(cell)) for cell in line))
    return _plain(table)


def _plain(content: Table | Text) -> str:
    page = io.StringIO()
    Console(file=page, width=WIDTH, height=WIDTH, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def wrap(sentence: str) -> str:
    return _plain(Text(visible(sentence)))
