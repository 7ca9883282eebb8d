from pathlib import Path
from typing import Annotated

from probeline.cli.flags import Moved, OneMachineFlags, flags, options
from probeline.cli.llm_flags import DeferringFlags, ServedLLMFlags
from probeline.serving.config import TransformersServerConfig


def serve(
    probe: Path,
    /,
    *,
    model: Moved = None,
    serving: Annotated[TransformersServerConfig | None, flags("Server")] = None,
    compute: OneMachineFlags = None,
    deferring: DeferringFlags = None,
    llm: ServedLLMFlags = None,
) -> None:
    """Serve OpenAI's chat and moderation routes, with the probe inside.

    Args:
        probe: A probe file. Its name becomes the moderation category.
    """
    from probeline.serving.server import Server

    Server(probe, model=model, **options(serving, compute, deferring, llm)).run()
