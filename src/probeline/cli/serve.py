from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from probeline.cli.flags import ComputeFlags, Moved, options
from probeline.judge import Judging
from probeline.llm import LLM
from probeline.serving.settings import Serving


def serve(
    probe: Path,
    /,
    *,
    model: Moved = None,
    serving: Annotated[Serving | None, Parameter(name="*", group="Server")] = None,
    compute: ComputeFlags = None,
    llm: Annotated[LLM | None, Parameter(name="*", group="Judge")] = None,
    judging: Annotated[Judging | None, Parameter(name="*", group="Judge")] = None,
    no_verdict: Annotated[Literal["flag", "threshold"] | None, Parameter(group="Judge")] = None,
) -> None:
    """Serve OpenAI's chat and moderation routes, with the probe inside.

    Args:
        probe: A probe file. Its name becomes the moderation category.
        no_verdict: What decides a deferred row that gets no verdict. Default: as the probe file says.
    """
    from probeline.serving.server import Server

    Server(probe, model=model, no_verdict=no_verdict, **options(serving, compute, llm, judging)).run()
