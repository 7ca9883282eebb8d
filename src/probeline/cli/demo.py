from pathlib import Path

from probeline._util.progress import log
from probeline.cli.flags import ComputeFlags, Output, options
from probeline.demo import MODEL


def demo(*, output: Output = Path("probeline-demo"), model: str = MODEL, compute: ComputeFlags = None) -> None:
    """Run the whole job on bundled rows, ending in a report.

    Args:
        output: The folder for the rows, the store, the probes and the report.
        model: A Hugging Face model name or a local folder.
    """
    from probeline.demo.run import REPORT, run_demo

    print(run_demo(output, model, **options(compute)))
    log.info("Open %s in a browser. Then try:", output / REPORT)
    log.info(
        "  probeline score %s --text 'My knee clicks on the stairs. Should I worry?'",
        output / "rolling.probe",
    )
