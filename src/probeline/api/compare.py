"""Training every architecture on the same rows, and measuring them side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from probeline._util import files
from probeline._util.cluster import mapper_for
from probeline._util.errors import ProbelineError
from probeline._util.jobs import Mapper
from probeline._util.options import ComputeConfig, parse_options
from probeline._util.progress import log
from probeline.activations.config import ActivationConfig
from probeline.activations.store.store import Store
from probeline.api.evaluate import evaluate
from probeline.api.inputs import open_data
from probeline.api.train import source_of
from probeline.architectures.base import build, find, known
from probeline.data import Columns, prepare_splits
from probeline.evaluation import Evaluation
from probeline.probe.probe import Probe
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit, plan_validation, swap

SWAPS = {"attention": ("multimax", "rolling"), "rolling": ("multimax",)}
LONG, LONG_ROWS = "attention-long", 128
REPORT = "report.html"


def compare(
    data: Any,
    labels: Any = None,
    *,
    arch: str | Sequence[str] | None = None,
    output: files.PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """Train the architectures `arch` on the same rows, and measure them on the test split.

    By default they are all of them, three swaps, and attention with long rows. `output` is a folder for the probes
    and the report. `options` are those of `train`, but for `arch_options`.
    """
    settings, reading, compute, columns = parse_options(options, TrainConfig, ActivationConfig, ComputeConfig, Columns)
    if settings.arch_options:
        raise ProbelineError("compare trains each architecture as it is. To set options, use train and then evaluate.")
    names, probes = _names(arch), {}
    with open_data(data, columns, "required", labels) as given, mapper_for(compute.ray) as mapper:
        rows = prepare_splits(given.rows)
        if not any(row.split == "test" for row in rows):
            raise ProbelineError("compare needs rows whose split is test. Mark some, or leave the split column out.")
        plan_validation(rows, settings)
        store = given.stored(rows, source_of(given, reading, compute, settings.pick_layer), compute, mapper)
        fitted = store.select([row for row in rows if row.split != "test"])
        for name, probe in _trained(names, fitted, settings, compute.device, mapper):
            log.info("%s: validation error %.2f%%", name, 100 * (probe.record.validation_error or 0))
            probes[name] = probe
            if output is not None:
                probe.save(Path(output, f"{name.replace(':', '-as-')}.probe"))
        report = None if output is None else Path(output, REPORT)
        return evaluate(probes, store, report=report, device=compute.device)


def _names(arch: str | Sequence[str] | None) -> list[str]:
    """What to train. Whatever can be refused is refused before the long part."""
    if arch is None:
        plain = [name for name in known() if getattr(find(name), "compared", True)]
        arch = [*(each for name in plain for each in (name, *(f"{name}:{to}" for to in SWAPS.get(name, ())))), LONG]
    if not (names := list(dict.fromkeys(arch.split(",") if isinstance(arch, str) else arch))):
        raise ProbelineError("`arch` is empty. Name some architectures, or leave it out for all.")
    for name in names:
        build("attention" if name == LONG else name, [0], 1)
    return names


def _trained(
    names: list[str], store: Store, settings: TrainConfig, device: str | None, mapper: Mapper
) -> Iterator[tuple[str, Probe]]:
    @cache
    def fitted(name: str) -> Probe:
        if name != LONG:
            return fit(store, replace(settings, arch=name), device, mapper)
        changes = {"long_rows": LONG_ROWS, **(settings.recipe_options or {})}
        return fit(store, replace(settings, arch="attention", recipe_options=changes), device, mapper)

    for name in names:
        trained, _, aggregation = name.partition(":")
        yield name, swap(fitted(trained), aggregation, store, settings, device) if aggregation else fitted(trained)
