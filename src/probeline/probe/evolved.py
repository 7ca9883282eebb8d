"""Architectures that an LLM wrote. A probe file names the code by its hash, and never holds or runs it."""

import hashlib
import os
from pathlib import Path

from probeline import files
from probeline.architectures import ARCHITECTURES, Architecture
from probeline.errors import ProbelineError

PREFIX, CLASS, VARIABLE = "evolved-", "Candidate", "PROBELINE_TRUST"


def name_of(code: bytes) -> str:
    return PREFIX + hashlib.sha256(code).hexdigest()[:32]


def register(code: bytes) -> str:
    """Run `code`, which must be trusted or in a sandbox, and give the name of the architecture that it defines."""
    name = name_of(code)
    space = {"__name__": name}
    exec(compile(code, "candidate.py", "exec", dont_inherit=True), space)
    kind = space.get(CLASS)
    if not (isinstance(kind, type) and issubclass(kind, Architecture)):
        raise ProbelineError(f"The code must define the class {CLASS}, as a subclass of Architecture.")
    kind.name, ARCHITECTURES[name] = name, kind
    return name


def admit(name: str, trust: files.PathLike | None, probe: files.PathLike) -> None:
    """Make the architecture `name` known, if it is evolved and the user has named its code as trusted."""
    if not name.startswith(PREFIX) or name in ARCHITECTURES:
        return
    trusted = [trust] if trust is not None else list(filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)))
    for path in trusted:
        try:
            code = Path(path).read_bytes()
        except OSError as error:
            raise ProbelineError(f"Cannot read the trusted code {path}: {error.strerror}.") from error
        if name_of(code) == name:
            register(code)
            return
    other = f" It is not the code in {', '.join(map(str, trusted))}." if trusted else ""
    raise ProbelineError(
        f"{probe} needs code that an LLM wrote, which would run with all your rights.{other} The search saved it as "
        f"best.py. Read it, and if you trust it, set {VARIABLE} to its path, or pass Probe.load(..., trust=PATH)."
    )
