"""Sharing a probe."""

from pathlib import Path
from typing import Unpack

from probeline._util import files
from probeline._util.options import parse_options
from probeline._util.outputs import PROBE, check_outputs
from probeline.api.options import ShareOptions
from probeline.probe import hub
from probeline.probe.config import ShareConfig
from probeline.probe.loading import ProbeLike, as_probe


def share(probe: ProbeLike, place: files.PathLike, **options: Unpack[ShareOptions]) -> None:
    """Write a probe and its model card. Local paths, the judge's prompt and the hashes of training rows are left out.

    Args:
        probe: A probe, or the path of its file.
        place: A folder, or `hf://owner/name`.
        **options: The fields of `ShareConfig`.

    Returns:
        Nothing.

    Example:
        >>> probeline.share("my.probe", "shared", about="Flags requests for health advice.")
    """
    (settings,) = parse_options(options, ShareConfig)
    if not hub.address_in(place):
        check_outputs((Path(place, hub.PROBE_FILE), PROBE), inputs=[probe])
    as_probe(probe).share(place, settings)
