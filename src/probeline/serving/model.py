"""The model that a server answers with."""

from pathlib import Path

from probeline._util.options import ComputeConfig
from probeline.activations.source import Source, relocate


def served_source(trained: Source, compute: ComputeConfig, model: str | None) -> Source:
    """The model as it lies on disk, which must be the one that the probe was `trained` on."""
    source = relocate(trained, compute, model)
    trained.require(source, "The probe", "the model on disk")
    return source


def public_name(source: Source) -> str:
    """Clients have no business knowing the server's folders."""
    return Path(str(source.model)).name if source.revision is None else str(source.model)
