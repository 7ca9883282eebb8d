"""Pages that show each token's score."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline.activations.dataset import open_data
from probeline.data import Columns
from probeline.probe.loading import ProbeLike, named_probes
from probeline.report.tokens.config import ShowConfig
from probeline.report.tokens.pages import Pages, check_folder
from probeline.report.tokens.selection import chosen_rows, common_source
from probeline.report.tokens.text import spelling
from probeline.report.tokens.tracing import traced_rows


def show(
    probes: ProbeLike | Sequence[ProbeLike] | Mapping[str, ProbeLike],
    data: Any,
    output: files.PathLike | None = None,
    *,
    labels: Any = None,
    model: str | None = None,
    **options: Any,
) -> Pages:
    """Score every token of every row. The result displays in a notebook, and is written to the folder `output`.

    Several probes, such as one for each layer, share the pages. `options` are the fields of `ShowConfig`,
    `ComputeConfig`
    and `Columns`.
    """
    settings, compute, columns = parse_options(options, ShowConfig, ComputeConfig, Columns)
    # A shell lists layer-10 before layer-2.
    named = sorted(named_probes(probes), key=lambda each: each[1].record.source.layers)
    if output is not None:
        check_folder(Path(output))
    with open_data(data, columns, "optional", labels) as given, mapper_for(compute.ray) as mapper:
        rows = chosen_rows(given.rows, settings)
        store = given.stored(rows, common_source(named, given, compute, model), compute, mapper)
        traced = traced_rows([probe for _, probe in named], store, pick_device(compute.device))
    pages = Pages(named, traced, spelling(store.source), settings)
    if output is not None:
        pages.save(output)
    return pages
