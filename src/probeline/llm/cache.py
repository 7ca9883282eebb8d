"""Replies kept on disk, so that a killed run never pays twice. Of a request, only its hash is kept."""

import hashlib
import json
import shutil
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from probeline._util import files
from probeline.llm.types import LLMReply, LLMRequest

NAME = "llm"
_REPLY = TypeAdapter(LLMReply)


def key_of(identity: str, request: LLMRequest) -> str:
    fields = vars(request) | {"messages": request.turns}
    # A reply from a request whose schema was not enforced must not answer one whose schema is.
    content = json.dumps([identity, fields if request.schema is None else fields | {"strict": True}])
    return hashlib.sha256(content.encode()).hexdigest()


def load(key: str) -> LLMReply | None:
    try:
        return _REPLY.validate_python(json.loads(_path(key).read_bytes()))
    except (FileNotFoundError, ValueError):
        return None


def save(key: str, reply: LLMReply) -> None:
    files.write(_path(key), json.dumps(asdict(reply)))


def contents() -> tuple[Path, int, int]:
    """The cache's folder, how many replies it holds, and their bytes."""
    folder = files.cache_folder(NAME)
    sizes = [path.stat().st_size for path in folder.glob("*/*.json")]
    return folder, len(sizes), sum(sizes)


def clear() -> None:
    shutil.rmtree(files.cache_folder(NAME))


def _path(key: str) -> Path:
    return files.cache_folder(NAME) / key[:2] / f"{key[2:]}.json"
