"""What the plots share: colours, style, and turning a figure into inline SVG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probeline.evaluation import Evaluation, MethodResult
from probeline.evaluation.formatting import visible

# From the Okabe-Ito palette, whose colours stay distinct under the common kinds of colour blindness.
BLUE, ORANGE, VERMILION, SKY, GREY, INK = "#0072b2", "#e69f00", "#d55e00", "#56b4e9", "#8b95a1", "#1c2733"
FULL, HALF = 10.4, 5.1
"""Widths in inches, in proportion to the page's columns so that all plots have one text size."""
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "probeline",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8ecf0",
    "legend.frameon": False,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


@contextmanager
def report_style() -> Iterator[None]:
    """Draw in the report's style, whatever the user's own matplotlib settings are."""
    with style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def inline_svgs(figures: Mapping[str, Figure | None]) -> dict[str, Markup | None]:
    return {name: _svg(figure) if figure else None for name, figure in figures.items()}


def _svg(figure: Figure) -> Markup:
    """Matplotlib escapes the text it writes, so the result is safe to inline."""
    page = io.StringIO()
    figure.savefig(page, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    text = page.getvalue()
    return Markup(text[text.index("<svg") :])


def half_width_plot(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """A half-width plot. Margins are fixed, because automatic layout draws everything twice."""
    figure = Figure((HALF, 3.9))
    axes = figure.add_axes((0.14, 0.13, 0.81, 0.74), xlabel=xlabel, ylabel=ylabel)
    return figure, axes


def strip_plot(names: Sequence[str], xlabel: str, pitch: float = 0.32) -> tuple[Figure, Axes]:
    """A full-width plot with one named line for each item, at y = 0, 1, ... from the top."""
    labels = [short_label(name) for name in names]
    height, left = 0.9 + pitch * len(names), (0.3 + 0.078 * max(map(len, labels))) / FULL
    figure = Figure((FULL, height))
    axes = figure.add_axes((left, 0.5 / height, 0.98 - left, 1 - 0.85 / height), xlabel=xlabel)
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return figure, axes


def legend_above(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)


def short_label(name: str, longest: int = 32) -> str:
    """Long names lose their middle, since paths and sweeps differ at the end."""
    text, half = visible(name), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def colour_of(method: MethodResult, evaluation: Evaluation) -> str:
    return BLUE if method is evaluation.chosen else ORANGE if method is evaluation.baseline else GREY


def as_percent(value: float, _position: float) -> str:
    return f"{100 * value:g}%"
