from typing import Annotated

import probeline
from probeline.cli.flags import flags, options
from probeline.probe.config import ShareConfig


def share(probe: str, place: str, /, *, sharing: Annotated[ShareConfig | None, flags("Sharing")] = None) -> None:
    """Write a probe and its model card to a folder or to the Hugging Face Hub.

    Args:
        probe: A probe file.
        place: A folder, or hf://owner/name.
    """
    probeline.share(probe, place, **options(sharing))
    print(place)
