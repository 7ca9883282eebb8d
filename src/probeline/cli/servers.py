"""Commands that start a server."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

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
    *probes: Path,
    vllm_flag: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = (),
    model: ModelFlag = None,
    config: ConfigFlag = None,
    server: Annotated[ServerConfig | None, flags("Server")] = None,
    deferral: DeferralFlags = None,
    llm: ServerLLMFlags = None,
) -> None:
    """Start vLLM's server with the probes inside its worker. SIGHUP reloads them.

    Args:
        probes: Probe files for one model, which vLLM loads.
        vllm_flag: One word of vLLM's own flags. Each word after a lone -- counts as one.
    """
    from probeline.serving.vllm.launch import launch

    launch(probes, vllm_flag, model=model, **options(server, deferral, llm))
