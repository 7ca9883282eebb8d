"""Loading the probes that a caller names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.probe.probe import Probe

ProbeLike = Probe | files.PathLike


def as_probe(probe: ProbeLike) -> Probe:
    return probe if isinstance(probe, Probe) else Probe.load(probe)


def named_probes(probes: ProbeLike | Sequence[ProbeLike] | Mapping[str, ProbeLike]) -> list[tuple[str, Probe]]:
    if isinstance(probes, Probe | str | os.PathLike):
        probes = [probes]
    if not probes:
        raise ProbelineError("There is no probe. Name at least one probe, then the data.")
    if isinstance(probes, Mapping):
        return [(name, as_probe(probe)) for name, probe in probes.items()]
    return [
        (each.record.architecture if isinstance(each, Probe) else Path(each).stem, as_probe(each)) for each in probes
    ]
