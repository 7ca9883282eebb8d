"""Putting pages into a folder, in place of earlier ones."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from probeline import files
from probeline.errors import ProbelineError

INDEX = "index.html"
PAGE_NAME = re.compile(r"(index|row-[0-9]+)\.html")
SIGNATURE = b'<meta name="generator" content="probeline show">'
LOCK, STAGE = ".pages.lock", ".pages-unfinished"


def row_name(position: int) -> str:
    """Ids stay out of file names: they can be anything."""
    return f"row-{position + 1}.html"


def check_folder(folder: Path) -> None:
    """Refuse a place where pages would replace anything but earlier pages."""
    if folder.is_dir():
        with FileLock(folder / LOCK):
            _earlier_pages(folder)
    elif folder.exists():
        raise ProbelineError(f"{folder} is a file. Name a folder for the pages.")


def _earlier_pages(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.glob("*.html") if PAGE_NAME.fullmatch(path.name))
    for path in paths:
        with path.open("rb") as file:
            if SIGNATURE not in file.read(512):
                raise ProbelineError(f"{path} is not a page that show wrote, and would be lost. Name another folder.")
    return paths


def write_pages(folder: Path, rows: Iterable[str], index: str) -> None:
    """The index goes first and comes last, so that it never leads to the pages of another run."""
    check_folder(folder)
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
