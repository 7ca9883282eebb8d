"""The bubblewrap sandbox that evolved code runs in."""

import shutil
import site
import sys
from collections.abc import Sequence
from pathlib import Path

import probeline
from probeline.errors import ProbelineError

SCRATCH_BYTES = 64 << 20
LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")
REFUSAL = "Evolved code runs only in a bubblewrap sandbox"


def sandboxed(command: Sequence[str], readable: Sequence[Path], threads: int) -> list[str]:
    """`command` with no network, no environment, and no files but Python, its libraries and `readable`."""
    if (bubblewrap := shutil.which("bwrap")) is None:
        raise ProbelineError(
            f"{REFUSAL}, and bwrap is not installed. On Linux, install it (apt install bubblewrap). "
            "Or leave out --llm, to search the built-in parts."
        )
    package = Path(probeline.__file__).parent
    # Whole prefixes are not shown: a project, with its data and its keys, may lie in /usr or beside a venv's files.
    python = [Path(prefix, name) for prefix in {sys.prefix, sys.base_prefix} for name in ("lib", "lib64", "pyvenv.cfg")]
    packages = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    shown = sorted({*LIBRARIES, *map(str, [*python, *packages, package, *readable])})
    real = str(Path(sys.executable).resolve())
    environment = {
        "HOME": "/tmp",
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": ":".join([*packages, str(package.parent)]),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return [
        bubblewrap,
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--die-with-parent", "--new-session", "--clearenv"),
        *(word for pair in environment.items() for word in ("--setenv", *pair)),
        *("--proc", "/proc", "--dev", "/dev", "--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp"),
        *(word for path in [*shown, real] for word in ("--ro-bind-try", path, path)),
        *(("--symlink", real, sys.executable) if real != sys.executable else ()),
        *(word for path in ("/proc", "/dev", "/") for word in ("--remount-ro", path)),
        *("--chdir", "/tmp", *command),
    ]
