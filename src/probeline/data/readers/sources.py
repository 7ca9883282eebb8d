"""Which files a path, a folder or a list of paths stands for."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError, some
from probeline._util.outputs import MANIFEST
from probeline._util.progress import log
from probeline.data.readers.containers import ENDINGS, container_of, is_pipe
from probeline.data.readers.text import name_of


def paths_of(source: Any) -> list[Path]:
    """The paths that a source names, if any. The strings of a list are texts, so its paths must be `Path`s."""
    if isinstance(source, str | os.PathLike):
        return [Path(source)]
    is_paths = isinstance(source, list | tuple) and all(isinstance(each, os.PathLike) for each in source)
    return list(map(Path, source)) if is_paths else []


def source_name(source: Any, in_memory: str = "The input") -> str:
    return some(list(map(name_of, paths_of(source))), 3) or in_memory


def is_live(source: Any) -> bool:
    """Whether reading may have to wait for a writer."""
    return any(map(is_pipe, paths_of(source)))


def is_store_folder(path: Path) -> bool:
    """Whether a folder is an activation store, or what is left of one."""
    return os.path.isfile(path / MANIFEST) or any(path.glob("shards/*.safetensors"))  # noqa: PTH113 - never raises


def is_folder(path: Path) -> bool:
    return os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 - never raise


def is_npz_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and is_folder(Path(source)) and any(Path(source).glob("*.npz"))


def input_paths(source: Any) -> list[Path]:
    """For the output guard: the paths that a source names, and the files of rows in its folders."""
    paths = paths_of(source)
    folders = [path.expanduser() for path in paths if is_folder(path) and not is_store_folder(path)]
    return [*paths, *(path for folder in folders for path in _walk(folder) if _holds_rows(path))]


def row_files(source: Any) -> list[Path]:
    """The files to read, each once: in the order given, and within a folder in the order of their paths."""
    found: dict[str, Path] = {}
    for path in paths_of(source):
        for file in _folder_files(path) if is_folder(path) else [path]:
            found.setdefault(os.path.abspath(file), file)  # noqa: PTH100 - never raises
    return list(found.values())


def _folder_files(folder: Path) -> list[Path]:
    if is_store_folder(folder):
        raise ProbelineError(f"{folder} is an activation store, and files of rows are needed here. Give it alone.")
    if is_npz_folder(folder):
        raise ProbelineError(f"{folder} holds .npz files. Import it alone, with extract, or name its files of rows.")
    entries = list(_walk(folder.expanduser()))
    files = list(filter(_holds_rows, entries))
    if not files:
        raise ProbelineError(
            f"{folder} is not an activation store, and holds no files of rows, whose names end in {ENDINGS}."
        )
    # What a system leaves in a folder, such as .DS_Store, is not worth a message.
    skipped = [
        path for path in sorted({*entries} - {*files}) if container_of(path) or not _is_hidden(path) or path.is_dir()
    ]
    if skipped:
        names = some([path.relative_to(folder.expanduser()) for path in skipped], 10)
        log.warning("%s: skipped as hidden, a store, a link or no file of rows: %s.", folder, names)
    log.info("%s holds %d %s of rows.", folder, len(files), "file" if len(files) == 1 else "files")
    return files


def _walk(folder: Path) -> Iterator[Path]:
    """The files at any depth, and the folders that are not entered."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise ProbelineError(f"Cannot read {folder}: {error.strerror}.") from None
    for path in entries:
        if path.is_dir() and not (_is_hidden(path) or path.is_symlink() or is_store_folder(path)):
            yield from _walk(path)
        else:
            yield path


def _holds_rows(path: Path) -> bool:
    return bool(container_of(path)) and path.is_file() and not _is_hidden(path)


def _is_hidden(path: Path) -> bool:
    """Excel keeps a lock file, whose name starts with ~$, beside an open workbook."""
    return path.name.startswith((".", "~$"))
