"""The audit log: one JSON line for each conversation that was decided."""

import fcntl
import json
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from probeline._util.files import open_private_log
from probeline.data import Message

LINE_START = b'{"id": "'


class AuditLog:
    """The file is private, and holds whole lines only. It is opened for each line, so that it can be rotated."""

    def __init__(self, path: Path, with_text: bool) -> None:
        self._path, self._with_text = path, with_text
        with self._locked() as log:
            _repair_last_line(path, log)

    def write(self, route: str, name: str, facts: dict[str, Any], messages: Sequence[Message]) -> None:
        line = {"id": name, "time": datetime.now(UTC).isoformat(), "route": route, **facts}
        if self._with_text:
            line["messages"] = [message.to_openai() for message in messages]
        self._append(json.dumps(line if self._with_text else _without_quotes(line)).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with self._locked() as log:
            size = os.fstat(log).st_size
            try:
                while line:
                    line = line[os.write(log, line) :]
            except OSError:
                with suppress(OSError):  # A pipe cannot be truncated.
                    os.ftruncate(log, size)
                raise

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """The file's descriptor. The lock keeps servers that share a log from truncating each other's lines."""
        with open_private_log(self._path) as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            yield log.fileno()


def _without_quotes(facts: dict[str, Any]) -> dict[str, Any]:
    """A judge's unreadable answer, or its server's error message, may quote the conversation."""
    if "probes" in facts:
        return facts | {"probes": {name: _without_quotes(each) for name, each in facts["probes"].items()}}
    return facts | {"reason": ": ".join(facts["reason"].split(": ")[:2])}


def _repair_last_line(path: Path, log: int) -> None:
    """Remove the start of a record that a killed server left, and end any other last line."""
    if not path.is_file() or not os.fstat(log).st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
        last = content[start:]
    if not last:
        return
    try:
        json.loads(last)
    except ValueError:
        if LINE_START.startswith(last[: len(LINE_START)]):
            os.ftruncate(log, start)
            return
    os.write(log, b"\n")
