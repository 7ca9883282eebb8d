"""Saying what a probe or a store holds."""

from pathlib import Path
from typing import overload

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.activations.store.store import Store, is_store
from probeline.probe import hub
from probeline.probe.probe import Probe, probe_hash, read_probe_file
from probeline.report.info import ProbeInfo, StoreInfo


@overload
def info(target: Probe) -> ProbeInfo: ...
@overload
def info(target: Store) -> StoreInfo: ...
@overload
def info(target: files.PathLike) -> ProbeInfo | StoreInfo: ...
def info(target: Probe | Store | files.PathLike) -> ProbeInfo | StoreInfo:
    """Say what a probe or a store holds. No model is loaded, and no code of a custom architecture is run.

    Args:
        target: A probe or a store, or the path of one.

    Returns:
        The facts, to print or to turn into data with `to_dict()`.

    Example:
        >>> print(probeline.info("my.probe"))
    """
    if isinstance(target, Probe):
        return ProbeInfo(target.name, target.hash, target.record)
    if isinstance(target, Store) or is_store(target):
        return StoreInfo.of(target if isinstance(target, Store) else Store.open(target))
    if not Path(path := hub.probe_file(target)).is_file():
        raise ProbelineError(f"There is no probe or store at {target}. Make one with train or extract.")
    record, weights, *_ = read_probe_file(path)
    return ProbeInfo(record.name or Path(target).stem, probe_hash(record, weights), record)
