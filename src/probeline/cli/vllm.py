from pathlib import Path
from typing import Annotated

from probeline.cli.flags import Moved, flags, options
from probeline.cli.llm_flags import DeferringFlags, ServedLLMFlags
from probeline.serving.config import ServerConfig


def vllm(
    probe: Path,
    /,
    *engine: str,
    model: Moved = None,
    hosting: Annotated[ServerConfig | None, flags("Server")] = None,
    deferring: DeferringFlags = None,
    llm: ServedLLMFlags = None,
) -> None:
    """Start vLLM's server with the probe inside its worker.

    Args:
        probe: A probe file. vLLM loads the model that it names.
        engine: vLLM's own flags, after a lone --.
    """
    from probeline.serving.vllm.launch import launch

    launch(probe, engine, model=model, **options(hosting, deferring, llm))
