"""Loading probes, and the rule that gives each its name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline._util.outputs import PROBE
from probeline.probe import hub
from probeline.probe.probe import Probe

ProbeLike = Probe | files.PathLike
SeveralProbes = Sequence[ProbeLike] | Mapping[str, ProbeLike]
Probes = ProbeLike | SeveralProbes


def as_probe(probe: ProbeLike) -> Probe:
    return probe if isinstance(probe, Probe) else Probe.load(probe)


def is_one_probe(probes: Probes) -> bool:
    return isinstance(probes, Probe | str | os.PathLike)


def names_probe(path: Path) -> bool:
    """Whether a command's argument is meant as a probe, and not as data. A pipe is not read."""
    if hub.address_in(path) or path.suffix == ".probe":
        return True
    try:
        return (file := Path(hub.probe_file(path))).is_file() and PROBE.matches(file)
    except OSError:
        return False


def named_probes(probes: Probes) -> list[tuple[str, Probe]]:
    """The probes in the order given, under distinct names.

    The names are a mapping's keys, or else each `Probe.name`. Where those clash, as a probe's does with its calibrated
    copy's, the files' stems stand in, and where those clash too they are numbered. A probe alone whose name came
    from a file goes by the stem that its file has now.
    """
    if isinstance(probes, Probe | str | os.PathLike):
        probes = [probes]
    if not probes:
        raise ProbelineError("There is no probe. Name at least one probe, then the data.")
    if isinstance(probes, Mapping):
        return [(name, as_probe(probe)) for name, probe in probes.items()]
    loaded = [as_probe(each) for each in probes]
    names = [probe.name for probe in loaded]
    if len(loaded) == 1 and loaded[0].record.named_after_file:
        names = [loaded[0].stem or names[0]]
    names = [(probe.stem or name) if names.count(name) > 1 else name for name, probe in zip(names, loaded, strict=True)]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return list(zip(names, loaded, strict=True))
