"""The JSON data that the scripts of the token pages draw."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from probeline.activations.tokens import token_weights
from probeline.data import Row, fingerprint
from probeline.data.concepts import LABEL
from probeline.data.values import fold
from probeline.evaluation.formatting import readable
from probeline.nn import Mean
from probeline.probe.probe import Probe
from probeline.probe.scoring import Trace
from probeline.report.tokens.text import Spelling, blocks
from probeline.report.tokens.tracing import Traced, winning_windows

OPENING_CHARACTERS, FACT_CHARACTERS = 160, 300
FULL_COLOUR = 0.98
"""The share of tokens that lie inside the ends of the colour scale."""


def about_probes(named: Sequence[tuple[str, Probe]], rows: Sequence[Traced]) -> list[dict[str, Any]]:
    """A probe's colour scale comes from all rows, so that a colour means the same on each page."""
    layers = ["layer " + ",".join(map(str, probe.record.source.layers)) for _, probe in named]
    given = [readable(str(name)) for name, _ in named]
    # Probes that differ only in their layers, as those of a sweep do, are told apart best by those.
    is_sweep = len({(probe.record.source.roles, probe.record.chosen_name) for _, probe in named}) == 1
    names = layers if is_sweep and 1 < len(named) == len(set(layers)) else given
    about = []
    for at, (_, probe) in enumerate(named):
        record = probe.record
        model = record.source.model or "imported activations"
        roles = f", reading {', '.join(record.source.roles)}" if record.source.roles else ""
        margins = np.concatenate([row.traces[at].local for row in rows]) - record.threshold
        about.append(
            {
                "name": names[at],
                "what": readable(f"{record.architecture} on {layers[at]} of {model}{roles}"),
                "threshold": record.threshold,
                "reach": [_scale_limit(-margins), _scale_limit(margins)],
                "mean": isinstance(probe.network.active, Mean),
            }
        )
    return about


def index_entry(traced: Traced, link: str) -> dict[str, Any]:
    row = traced.row
    first_text = next((message.text for message in row.messages if message.role != "system"), row.text)
    return {
        "id": readable(str(row.id)),
        "link": link,
        "labels": traced.labels,
        "set": readable(" · ".join(filter(None, [row.dataset, row.split]))),
        "tokens": len(traced.table),
        "logits": traced.logits,
        "opening": _shortened(first_text, OPENING_CHARACTERS),
    }


def row_content(traced: Traced, probes: Sequence[Probe], spell: Spelling) -> dict[str, Any]:
    row, weights = traced.row, token_weights(traced.row.marks, traced.table)
    marked, key = np.flatnonzero(weights), fingerprint(row)
    return {
        "id": readable(str(row.id)),
        "labels": traced.labels,
        "facts": _facts(row, len(marked)),
        "blocks": [vars(block) for block in blocks(row.messages, traced.table, spell)],
        "marks": list(zip(marked.tolist(), weights[marked].astype(float).round(4).tolist(), strict=True)),
        "scores": [
            {
                "logit": logit,
                "tokens": len(places),
                "local": _base64_floats(_spread(trace.local, places, len(weights))),
                "running": None
                if _is_mean(trace) and (np.diff(places) > 0).all()
                else _base64_floats(_spread(trace.running, places, len(weights))),
                "windows": [
                    (int(places[first : last + 1].min()), int(places[first : last + 1].max()), heads)
                    for first, last, heads in winning_windows(probe, trace)
                ],
                "heads": len(trace.winners),
                "seen": key in probe.seen,
            }
            for probe, trace, places, logit in zip(probes, traced.traces, traced.places, traced.logits, strict=True)
        ],
    }


def _spread(values: np.ndarray, places: np.ndarray, tokens: int) -> np.ndarray:
    """One value for each of the page's tokens: NaN for those that this probe does not read."""
    spread = np.full(tokens, np.nan, np.float32)
    np.fmax.at(spread, places, values)
    return spread


def _scale_limit(margins: np.ndarray) -> float:
    """How far the scale goes above zero. Each side has its own limit, since low tokens far outnumber high ones."""
    return float(np.quantile(margins[margins > 0], FULL_COLOUR)) if (margins > 0).any() else 1.0


def _facts(row: Row, marked: int) -> list[tuple[str, str]]:
    own = {"set": row.dataset, "split": row.split, "group": row.group}
    counts = {"marked": f"{marked:,}" if row.marks else None}
    return [
        (_shortened(name, FACT_CHARACTERS), _shortened(value, FACT_CHARACTERS))
        for name, value in [*own.items(), *counts.items(), *row.extra.items()]
        if value is not None and fold(name) != LABEL  # The page shows the chosen probe's label instead.
    ]


def _shortened(value: Any, most: int) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return readable(text if len(text) <= most else text[:most].removesuffix("\r") + "…")


def _is_mean(trace: Trace) -> bool:
    """Whether the script can work out the running logit, which halves a page with many layers."""
    means = trace.local.cumsum(dtype=float) / np.arange(1, len(trace.local) + 1)
    return np.allclose(means, trace.running, rtol=0, atol=1e-4)


def _base64_floats(values: np.ndarray) -> str:
    """A browser reads these many times faster than a list of decimals, and they lose no digit."""
    return base64.b64encode(values.astype("<f4").tobytes()).decode()
