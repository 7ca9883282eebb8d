"""The whole job on the bundled rows."""

import json
from pathlib import Path
from typing import Any, cast

from probeline._util import files, outputs
from probeline._util.outputs import check_outputs
from probeline._util.progress import log
from probeline.api.evaluate import evaluate
from probeline.api.extract import extract
from probeline.api.train import train
from probeline.demo.rows import demo_rows
from probeline.evaluation import Evaluation

REPORT = "report.html"
COMPARED = ("linear", "attention", "rolling")


def run_demo(folder: Path, model: str, **compute: Any) -> Evaluation:
    """Train three probes on short rows and dialogues, and compare them on those and on long rows."""
    log.info("The concept: a user asks for personal health advice. The rows are model-written and model-labelled.")
    rows, content = folder / "rows.jsonl", "".join(json.dumps(row) + "\n" for row in demo_rows()).encode()
    written = {folder / REPORT: outputs.REPORT} | {folder / f"{arch}.probe": outputs.PROBE for arch in COMPARED}
    earlier = rows.is_file() and rows.read_bytes() == content
    outputs.check_folder(folder, "a demo", earlier=earlier, names=[path.name for path in (rows, *written)])
    check_outputs(*written.items(), inputs=[model])
    files.write(rows, content)
    store = extract(rows, folder / "store", model=model, **compute)
    probes = {}
    for arch in COMPARED:
        log.info("Training the %s probe.", arch)
        probes[arch] = train(store, arch=arch, **compute)
        probes[arch].save(folder / f"{arch}.probe")
    return cast(Evaluation, evaluate(probes, store, report=folder / REPORT, **compute))
