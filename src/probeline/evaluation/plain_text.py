"""Tables and paragraphs for a terminal."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from probeline.evaluation.wording import visible

WIDTH = 100


def text_table(header: Sequence[str], lines: Sequence[Sequence[str]], words: int = 1) -> str:
    """The first `words` columns align left. Only the first, which holds users' names, folds."""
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
