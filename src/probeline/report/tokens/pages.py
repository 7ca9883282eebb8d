"""A set of pages with each token's score, to save in a folder or to display in a notebook."""

import math
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from markupsafe import Markup

from probeline._util import files, outputs
from probeline._util.errors import ProbelineError, some
from probeline._util.outputs import PAGE, check_outputs
from probeline._util.progress import progress
from probeline.evaluation.formatting import readable
from probeline.probe.probe import Probe
from probeline.report.templating import render_token_page
from probeline.report.tokens import content
from probeline.report.tokens.config import INDEX, ShowConfig
from probeline.report.tokens.text import Spelling
from probeline.report.tokens.tracing import Traced

PAGE_NAME = re.compile(r"(index|row-[0-9]+)\.html")
LOCK, STAGE = ".pages.lock", ".pages-unfinished"
NOTEBOOK_ROWS = 10
FRAME = Markup(
    '<iframe sandbox="allow-scripts" title="Token scores" srcdoc="{}"'
    ' style="width:100%;height:820px;border:0;resize:vertical;overflow:auto"></iframe>'
)


def row_name(position: int) -> str:
    """Ids stay out of file names: they can be anything."""
    return f"row-{position + 1}.html"


def check_pages_folder(folder: Path) -> None:
    """Refuse a place where pages would replace anything but earlier pages."""
    outputs.check_folder(folder, "pages", names=())
    if folder.is_dir():
        with FileLock(folder / LOCK):
            _earlier_pages(folder)


def _earlier_pages(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.glob("*.html") if PAGE_NAME.fullmatch(path.name))
    for path in paths:
        check_outputs((path, PAGE))
    return paths


def write_pages(folder: Path, rows: Iterable[str], index: str) -> None:
    """Replace earlier pages. The old index is deleted first and the new one moved in last, so no link mixes runs."""
    check_pages_folder(folder)
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    stage = folder / STAGE
    with FileLock(folder / LOCK):
        shutil.rmtree(stage, ignore_errors=True)
        try:
            for position, page in enumerate(rows):
                files.write(stage / row_name(position), page)
            files.write(stage / INDEX, index)
            for path in _earlier_pages(folder):
                path.unlink()
            for path in sorted(stage.iterdir(), key=lambda path: path.name == INDEX):
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


@dataclass(frozen=True, repr=False)
class Page:
    """One row's page."""

    id: str | int
    html: str

    def __repr__(self) -> str:
        return f"Page(row {self.id!r})"

    def save(self, path: files.PathLike) -> None:
        check_outputs((path, PAGE))
        files.write(path, self.html)

    def _repr_html_(self) -> str:
        # In a frame, the page's style and script cannot reach the notebook.
        return str(FRAME.format(self.html))


class Pages:
    """The rows in the order asked for. `pages[id]` is one row's page."""

    def __init__(
        self, named: Sequence[tuple[str, Probe]], rows: Sequence[Traced], spell: Spelling, showing: ShowConfig
    ) -> None:
        self._probes, self._spell, self._total = [probe for _, probe in named], spell, len(rows)
        errors = [probe.record.validation_error for probe in self._probes]
        best = min(range(len(errors)), key=lambda at: (errors[at] is None, errors[at] or 0))
        self._chosen = chosen = best if len({probe.record.label_column for probe in self._probes}) == 1 else 0

        def rank(traced: Traced) -> tuple[bool, float]:
            logit, label = traced.logits[chosen], traced.labels[chosen]
            margin = -math.inf if logit is None else logit - self._probes[chosen].threshold
            return (label is None, margin if label else -margin) if showing.sort == "error" else (False, -margin)

        self._rows = sorted(rows, key=rank)[: showing.top]
        self._shared = {
            "probes": content.about_probes(named, rows),
            "view": {"probe": chosen, "sort": showing.sort, "scale": showing.scale},
        }

    @property
    def ids(self) -> list[str | int]:
        return [traced.row.id for traced in self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Page]:
        return map(self._page, self._rows)

    def __getitem__(self, id: str | int) -> Page:
        for traced in self._rows:
            if str(traced.row.id) == str(id):
                return self._page(traced)
        raise ProbelineError(f"There is no page for row {id}. There are pages for {some(self.ids)}.")

    def __repr__(self) -> str:
        return f"Pages({len(self):,} rows, {len(self._probes)} probes)"

    def save(self, folder: files.PathLike) -> Path:
        """Write the index and a page for each row, in place of any earlier ones. Returns the index."""
        entries = [content.index_entry(traced, row_name(at)) for at, traced in enumerate(self._rows)]
        index = render_token_page("index", "Token scores", {**self._shared, "rows": entries, "total": self._total})
        write_pages(Path(folder), self._linked(), index)
        return Path(folder, INDEX)

    def _linked(self) -> Iterator[str]:
        with progress("Writing pages", len(self)) as advance:
            for at, traced in enumerate(self._rows):
                beside = {"previous": at - 1, "next": at + 1}
                links = {word: row_name(other) for word, other in beside.items() if 0 <= other < len(self)}
                yield self._page(traced, {"all rows": INDEX, **links}).html
                advance(1)

    def _page(self, traced: Traced, links: dict[str, str] | None = None) -> Page:
        row = content.row_content(traced, self._probes, self._spell)
        return Page(
            traced.row.id, render_token_page("row", f"Row {row['id']}", {**self._shared, **row, "links": links or {}})
        )

    def _repr_html_(self) -> str:
        folded = Markup("<details{}><summary>Row {}: {}</summary>{}</details>")
        parts = [
            folded.format(
                "" if at else " open",
                readable(str(traced.row.id)),
                "nothing to read" if (logit := traced.logits[self._chosen]) is None else f"logit {logit:.2f}",
                FRAME.format(self._page(traced).html),
            )
            for at, traced in enumerate(self._rows[:NOTEBOOK_ROWS])
        ]
        rest = len(self) - len(parts)
        return "".join(parts) + (f"<p>And {rest:,} more rows. Display one with pages[id].</p>" if rest else "")
