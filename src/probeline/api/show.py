"""Pages that show each token's score."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.hardware import pick_device
from probeline._util.options import ComputeConfig, parse_options
from probeline.api.options import Data, LabelValues, ShowKwargs
from probeline.data import Columns
from probeline.probe.labels import open_for_probes
from probeline.probe.loading import Probes, named_probes
from probeline.report.tokens.config import ShowConfig
from probeline.report.tokens.pages import Pages, check_pages_folder
from probeline.report.tokens.selection import chosen_positions, page_stores
from probeline.report.tokens.text import spelling
from probeline.report.tokens.tracing import traced_rows


def show(
    probes: Probes,
    data: Data,
    output: files.PathLike | None = None,
    *,
    labels: LabelValues = None,
    model: str | None = None,
    **options: Unpack[ShowKwargs],
) -> Pages:
    """Make pages that show each token's score. Several probes, also of different layers and roles, share the pages.

    Args:
        probes: A probe or the path of its file, a list of those, or a dictionary of them by name.
        data: Rows, a store, or arrays.
        output: A folder to write the pages to.
        labels: One label for each array, text or conversation in `data`.
        model: Where the probe's model is now, if it has moved.
        **options: The fields of `ShowConfig`, `ComputeConfig` and `Columns`.

    Returns:
        The pages, which display in a notebook.

    Example:
        >>> pages = probeline.show("my.probe", "rows.jsonl", "pages", top=5)
    """
    settings, compute, columns = parse_options(options, ShowConfig, ComputeConfig, Columns)
    # A shell lists layer-10 before layer-2.
    named = sorted(named_probes(probes), key=lambda each: each[1].record.source.layers)
    if output is not None:
        check_pages_folder(Path(output))
    with open_for_probes(named, data, columns, "optional", labels) as (given, own), mapper_for(compute.ray) as mapper:
        chosen = chosen_positions(given.rows, own, settings)
        # A row's set follows from its label, so it is shown only where the probes share their labels.
        rows = own[0].rows if len({each.column for each in own}) == 1 else given.rows
        store, apart = page_stores(named, replace(given, rows=[rows[at] for at in chosen]), compute, model, mapper)
        by_row = [[each.rows[at].label for each in own] for at in chosen]
        traced = traced_rows([probe for _, probe in named], store, by_row, pick_device(compute.device), apart)
    pages = Pages(named, traced, spelling(store.source), settings)
    if output is not None:
        pages.save(output)
    return pages
