from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from probeline.cli.flags import Moved, options
from probeline.judge import Judging
from probeline.llm import LLM
from probeline.serving.settings import Hosting


def vllm(
    probe: Path,
    /,
    *engine: str,
    model: Moved = None,
    hosting: Annotated[Hosting | None, Parameter(name="*", group="Server")] = None,
    llm: Annotated[LLM | None, Parameter(name="*", group="Judge")] = None,
    judging: Annotated[Judging | None, Parameter(name="*", group="Judge")] = None,
    no_verdict: Annotated[Literal["flag", "threshold"] | None, Parameter(group="Judge")] = None,
) -> None:
    """Start vLLM's server with the probe inside its worker.

    Args:
        probe: A probe file. vLLM loads the model that it names.
        engine: vLLM's own flags, after a lone --.
        no_verdict: What decides a deferred chat that gets no verdict. Default: as the probe file says.
    """
    from probeline.vllm.launch import launch

    launch(probe, engine, model=model, no_verdict=no_verdict, **options(hosting, llm, judging))
