"""A cascade in words and as plain text."""

import numpy as np

from probeline.cascade.results import Cascade, Point, lowest
from probeline.evaluation.plain_text import text_table, wrap
from probeline.evaluation.wording import ABSENT, decimal, percent, percents

MOST_LINES = 12
UNITS = {"calls": "judge calls", "price": "price", "FLOPs": "FLOPs"}


def render(cascade: Cascade) -> str:
    tested, best = cascade.chosen.test is not None, cascade.worthwhile
    header = ["deferred", "of traffic", "cost", "validation error", *(["test error"] if tested else [])]
    methods = {**cascade.methods, "symmetric, any cost": lowest(cascade.band)}
    overview = [[name, *_cells(point), percents((point.test or point).interval)] for name, point in methods.items()]
    shown = [best[at] for at in np.linspace(0, len(best) - 1, min(len(best), MOST_LINES)).round().astype(int)]
    left_out = f" ({len(shown)} of {len(best)} points; --json has all)" if len(shown) < len(best) else ""
    return "\n\n".join(
        [
            wrap(rule(cascade)),
            text_table(["method", *header, "95% interval"], overview),
            wrap(f"The frontier, down to its lowest validation error{left_out}:"),
            text_table(
                ["low", "high", *header], [[decimal(p.low), decimal(p.high), *_cells(p)] for p in shown], words=0
            ),
            wrap(f"Deferred is the share of the {cascade.rows['validation']:,} validation rows. {basis(cascade)}"),
            *(wrap(f"Note: {note}") for note in cascade.notes),
        ]
    )


def rule(cascade: Cascade) -> str:
    """The chosen policy, as a sentence."""
    low, high = cascade.chosen.low, cascade.chosen.high
    if not cascade.chosen.deferred:
        return f"Defer nothing, and flag logits from {decimal(high)}."
    sides = [
        f"{verb} {bound:.3f}" for verb, bound in (("clears up to", low), ("flags from", high)) if bound is not None
    ]
    return f"The probe {' and '.join(sides)}, and the judge decides the rest." if sides else "Defer every row."


def basis(cascade: Cascade) -> str:
    mix = f"benign rows with {100 * cascade.prevalence:g}% positives" if cascade.prevalence else "the benign rows"
    return f"Traffic is {mix}, and cost is the {UNITS[cascade.cost_unit]} for 1,000 rows of it."


def amount(cost: float | None) -> str:
    return ABSENT if cost is None else f"{cost:,.0f}" if 100 <= cost < 1e6 else f"{cost:.3g}"


def _cells(point: Point) -> list[str]:
    tested = [percent(point.test.error)] if point.test else []
    return [percent(point.deferred), percent(point.traffic), amount(point.cost), percent(point.error), *tested]
