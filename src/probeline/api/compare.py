"""Training every architecture on the same rows, and measuring them side by side."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from probeline import files
from probeline.activations.store import Store
from probeline.api.evaluate import evaluate
from probeline.api.inputs import opened
from probeline.api.train import source_of
from probeline.architectures import ARCHITECTURES
from probeline.cluster import mapper_for
from probeline.data import Columns, prepare_splits
from probeline.errors import ProbelineError
from probeline.evaluation import Evaluation
from probeline.jobs import Mapper
from probeline.probe import Probe
from probeline.progress import log
from probeline.settings import Compute, Reading, Training, sort_options
from probeline.training.fitting import fit, plan_validation, swap

SWAPS = {"attention": ("multimax", "rolling"), "rolling": ("multimax",)}
LONG_ROWS = 128
REPORT = "report.html"


def compare(data: Any, labels: Any = None, *, output: files.PathLike | None = None, **options: Any) -> Evaluation:
    """Train every registered architecture, the swaps, and attention with long rows. Measure them on the test split.

    `output` is a folder for the probes and the report. `options` are those of `train`, but for the architecture.
    """
    settings, reading, compute, columns = sort_options(options, Training, Reading, Compute, Columns)
    if (settings.arch, settings.arch_options or None) != (Training.arch, None):
        raise ProbelineError("compare trains every architecture as it is. For one, use train and then evaluate.")
    probes = {}
    with opened(data, columns, "required", labels) as given, mapper_for(compute.ray) as mapper:
        rows = prepare_splits(given.rows)
        if not any(row.split == "test" for row in rows):
            raise ProbelineError("compare needs rows whose split is test. Mark some, or leave the split column out.")
        plan_validation(rows, settings)
        store = given.stored(rows, source_of(given, reading, compute, settings.pick_layer), compute, mapper)
        fitted = store.select([row for row in rows if row.split != "test"])
        for name, probe in _trained(fitted, settings, compute.device, mapper):
            log.info("%s: validation error %.2f%%", name, 100 * (probe.record.validation_error or 0))
            probes[name] = probe
            if output is not None:
                probe.save(Path(output, f"{name.replace(':', '-as-')}.probe"))
        report = None if output is None else Path(output, REPORT)
        return evaluate(probes, store, report=report, device=compute.device)


def _trained(store: Store, settings: Training, device: str | None, mapper: Mapper) -> Iterator[tuple[str, Probe]]:
    for name in [name for name, kind in ARCHITECTURES.items() if kind.compared]:
        probe = fit(store, replace(settings, arch=name), device, mapper)
        yield name, probe
        for aggregation in SWAPS.get(name, ()):
            yield f"{name}:{aggregation}", swap(probe, aggregation, store, settings, device)
    changes = {"long_rows": LONG_ROWS, **(settings.recipe_options or {})}
    yield "attention-long", fit(store, replace(settings, arch="attention", recipe_options=changes), device, mapper)
