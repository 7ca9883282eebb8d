"""Sharing a probe."""

from typing import Any

from probeline._util import files
from probeline._util.options import parse_options
from probeline.probe import sharing
from probeline.probe.config import ShareConfig
from probeline.probe.loading import ProbeLike, as_probe


def share(probe: ProbeLike, place: files.PathLike, **options: Any) -> None:
    """Write a probe and its model card to a folder, or upload them to `hf://owner/name`.

    Local paths, the judge's prompt and the hashes of training rows are left out. `options` are the fields of
    `ShareConfig`.
    """
    sharing.share(as_probe(probe), place, *parse_options(options, ShareConfig))
