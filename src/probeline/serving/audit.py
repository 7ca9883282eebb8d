"""The audit log: one JSON line for each decision."""

import json
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from probeline.data import Message


class AuditLog:
    def __init__(self, path: Path, with_text: bool) -> None:
        self._path, self._with_text = path, with_text
        self._append(b"")

    def write(self, route: str, name: str, details: dict[str, Any], messages: Sequence[Message]) -> None:
        line = {"id": name, "time": datetime.now(UTC).isoformat(), "route": route, **details}
        if self._with_text:
            line["messages"] = [{"role": message.role, "content": message.text} for message in messages]
        else:
            # A judge's unreadable answer, or its server's error message, may quote the conversation.
            line["reason"] = ": ".join(details["reason"].split(": ")[:2])
        self._append(json.dumps(line).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        """The file is opened anew each time, so that it can be rotated."""
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            log.write(line)
