"""Commands that prepare rows and activations."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import probeline
from probeline._util import files
from probeline._util.progress import log, size_text
from probeline.activations.config import GenerateConfig, ImportConfig
from probeline.cli.flags import (
    ActivationFlags,
    ColumnFlags,
    ComputeFlags,
    LLMFlags,
    Output,
    flags,
    one_or_several,
    options,
)
from probeline.demo import MODEL
from probeline.studies.marking.config import MarkConfig


@dataclass(frozen=True, kw_only=True)
class MarkArgs(MarkConfig):
    sentences: Annotated[Path | None, Parameter(alias="--spans")] = None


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


def extract(
    *data: Path,
    output: Output,
    activation: ActivationFlags = None,
    generation: Annotated[GenerateConfig | None, flags("Responses")] = None,
    npz: Annotated[ImportConfig | None, flags("A folder of .npz files")] = None,
    compute: ComputeFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Run rows through a model, into an activation store.

    Args:
        data: Files or folders of rows, or - for standard input. Or a folder of .npz files, to import them.
        output: The store's folder. An unfinished store is resumed, and a finished one may gain rows and labels.
    """
    store = probeline.extract(one_or_several(data), output, **options(activation, generation, npz, compute, columns))
    log.info("%s holds %s rows and %s tokens.", output, f"{len(store):,}", f"{store.lengths.sum():,}")


def mark(
    data: Path,
    /,
    *,
    output: Output,
    marking: Annotated[MarkArgs | None, flags("Marks")] = None,
    llm: LLMFlags = None,
    columns: ColumnFlags = None,
) -> None:
    """Mark the sentences that show a concept, and list what could not be placed.

    Args:
        data: A file of rows, or a store.
        output: The .jsonl file of marked rows to write. Or the store itself, to replace its marks.
    """
    print(probeline.mark(data, output, **options(marking, llm, columns)))


def cache(action: Literal["list", "clear"] = "list", /) -> None:
    """List or clear cached activations and replies of language models.

    Args:
        action: Clearing removes everything that was cached from your rows. Stores are not touched.
    """
    from probeline.activations.store import cache as activations
    from probeline.llm import cache as replies

    found = activations.entries()
    folder, count, size = replies.contents()
    if count:
        found.append(activations.CacheEntry(folder, size, f"{count:,} replies of language models"))
    total = size_text(sum(entry.size for entry in found))
    if action == "clear":
        activations.clear()
        replies.clear()
        print(f"Removed {total} from {files.cache_root()}.")
        return
    for entry in found:
        print(f"{size_text(entry.size):>9}  {entry.description}  {entry.folder}")
    print(f"{total:>9}  in all, under {files.cache_root()}")
