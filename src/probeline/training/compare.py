"""Training several architectures on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from probeline._util.errors import ProbelineError
from probeline._util.jobs import Mapper
from probeline.activations.store.store import Store
from probeline.architectures import build
from probeline.architectures.base import find, known
from probeline.probe.probe import Probe
from probeline.training.config import TrainConfig
from probeline.training.fitting import fit, swap

LONG, LONG_ROWS = "attention-long", 128
SWAPS = {"attention": ("multimax", "rolling"), "rolling": ("multimax",)}


def architecture_names(arch: str | Sequence[str] | None) -> list[str]:
    """What to train. Whatever can be refused is refused before the long part."""
    if arch is None:
        plain = [name for name in known() if getattr(find(name), "compared", True)]
        arch = [*(each for name in plain for each in (name, *(f"{name}:{to}" for to in SWAPS.get(name, ())))), LONG]
    if not (names := list(dict.fromkeys(arch.split(",") if isinstance(arch, str) else arch))):
        raise ProbelineError("`arch` is empty. Name some architectures, or leave it out for all.")
    for name in names:
        build("attention" if name == LONG else name, [0], 1)
    return names


def train_each(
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
