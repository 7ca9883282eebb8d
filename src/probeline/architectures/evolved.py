"""Architectures that an LLM wrote. A probe file names the code by its hash, and never holds or runs it."""

import hashlib

from probeline._util import files
from probeline._util.errors import ProbelineError
from probeline.architectures.base import ARCHITECTURES, Architecture, find
from probeline.architectures.trusted import VARIABLE, sources

PREFIX, CLASS = "evolved-", "Candidate"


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
    """Make the architecture of the file `probe` known, from code that the user has named as trusted."""
    name = name.partition(":")[0]
    if name.startswith(PREFIX):
        _admit_evolved(name, trust, probe)
    elif find(name, trust) is None:
        raise ProbelineError(
            f"{probe} has the architecture {name!r}, which is not built in, and a probe file holds no code. Set "
            f"{VARIABLE} to the Python file that defines it, or in Python import the module first."
        )


def _admit_evolved(name: str, trust: files.PathLike | None, probe: files.PathLike) -> None:
    if name in ARCHITECTURES:
        return
    trusted = sources(trust)
    for code in trusted.values():
        if name_of(code) == name:
            register(code)
            return
    other = f" It is not the code in {', '.join(trusted)}." if trusted else ""
    raise ProbelineError(
        f"{probe} needs code that an LLM wrote, which would run with all your rights.{other} The search saved it as "
        f"best.py. Read it, and if you trust it, set {VARIABLE} to its path, or pass Probe.load(..., trust=PATH)."
    )
