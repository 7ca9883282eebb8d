"""Commands that start a server."""

from pathlib import Path
from typing import Annotated

from probeline.cli.flags import ConfigFlag, DeferralFlags, LocalComputeFlags, ModelFlag, ServerLLMFlags, flags, options
from probeline.serving.config import ServerConfig, TransformersServerConfig


def serve(
    probes: list[Path],
    *,
    model: ModelFlag = None,
    config: ConfigFlag = None,
    serving: Annotated[TransformersServerConfig | None, flags("Server")] = None,
    compute: LocalComputeFlags = None,
    deferral: DeferralFlags = None,
    llm: ServerLLMFlags = None,
) -> None:
    """Serve OpenAI's chat and moderation routes and a guard, with the probes inside. SIGHUP reloads them.

    Args:
        probes: Probe files for one model. Each probe's name becomes a moderation category.
    """
    from probeline.serving.transformers.server import Server

    Server(probes, model=model, **options(serving, compute, deferral, llm)).run()


def vllm(
    probe: Path,
    /,
    *engine: str,
    model: ModelFlag = None,
    server: Annotated[ServerConfig | None, flags("Server")] = None,
    deferral: DeferralFlags = None,
    llm: ServerLLMFlags = None,
) -> None:
    """Start vLLM's server with the probe inside its worker.

    Args:
        probe: A probe file. vLLM loads the model that it names.
        engine: vLLM's own flags, after a lone --.
    """
    from probeline.serving.vllm.launch import launch

    launch(probe, engine, model=model, **options(server, deferral, llm))
