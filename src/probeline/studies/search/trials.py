"""Candidates, their trials, and the folder that records them, one file for each trial."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock, Timeout

from probeline._util import files, outputs
from probeline._util.errors import ProbelineError
from probeline._util.options import parse_record
from probeline._util.progress import log
from probeline.data import Row

WORST = 1.0
DEFAULT = "default"
"""The name of the starting point that plain `train` fits."""
Cause = Literal[
    "crashed", "timed out", "out of memory", "not finite", "too large", "does not conform", "no answer", "unchanged"
]
T = TypeVar("T")
IDENTITY_FILE, TRIALS, LOCK = "search.json", "trials", ".lock"


class TrialFailed(Exception):
    """A candidate failed, and gets the worst score."""

    def __init__(self, cause: Cause, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail


@dataclass(frozen=True, kw_only=True)
class Candidate:
    number: int
    name: str | None = None
    """Set on the starting points, which the search is measured against."""
    arch: str | None = None
    arch_options: dict[str, Any] = field(default_factory=dict)
    recipe_options: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    """What Optuna drew."""
    text: str | None = None
    """Evolved code, or a prompt."""
    parent: int | None = None

    def __str__(self) -> str:
        if self.name or self.arch is None:
            return self.name or f"evolved from trial {self.parent}"
        options = {**self.arch_options, **self.recipe_options}
        return " ".join([self.arch, *(f"{name}={value}" for name, value in options.items())])


@dataclass(frozen=True)
class Trial:
    """Errors lie between 0 and 1, and lower is better."""

    candidate: Candidate
    fitness: float = WORST
    held_out: float = WORST
    """The same error on rows that do not steer the search."""
    rates: dict[str, float] = field(default_factory=dict)
    """Error rates on the fitness rows."""
    parameters: int | None = None
    seconds: float = 0.0
    failure: Cause | None = None
    detail: str = ""
    upper_bound: bool = False
    """Whether the true errors may be lower: a rewriter's, where the rater is the cascade's own judge."""

    @property
    def number(self) -> int:
        return self.candidate.number

    @property
    def qualifier(self) -> str:
        """What stands before each of its errors."""
        return "at most " if self.upper_bound else ""


def failed_trial(candidate: Candidate, failure: TrialFailed, seconds: float = 0.0) -> Trial:
    return Trial(candidate, seconds=seconds, failure=failure.cause, detail=failure.detail[-2000:])


def starting_point_failed(candidate: Candidate, failure: TrialFailed) -> ProbelineError:
    return ProbelineError(
        f"The starting point {str(candidate)!r} failed ({failure.cause}: {failure.detail.strip()}), so there is "
        "nothing to measure candidates against. Finished trials are kept. Remove the cause, and run this again."
    )


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Best first. A tie goes to the earlier trial, so a starting point stays until it is beaten."""
    return sorted(trials, key=lambda each: (each.failure is not None, round(each.fitness, 12), each.number))


Proposer = Callable[[Sequence[int], Sequence[Trial]], Iterable[Trial]]
"""Tries the candidates with these numbers, given the trials of earlier rounds."""


class TrialStore:
    """The finished trials of a search, each saved as a JSON file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        found = (read_json(Trial, path) for path in (folder / TRIALS).glob("[0-9]*.json"))
        self._trials = {trial.number: trial for trial in found}

    @property
    def trials(self) -> list[Trial]:
        return [self._trials[number] for number in sorted(self._trials)]

    def run_missing(self, numbers: range, size: int, attempt: Proposer) -> None:
        """Run the missing trials, in rounds of `size`. Rounds start at fixed places, so resuming changes nothing."""
        for start in numbers[::size]:
            if missing := [at for at in range(start, min(start + size, numbers.stop)) if at not in self._trials]:
                for trial in attempt(missing, [each for each in self.trials if each.number < start]):
                    self.add(trial)

    def add(self, trial: Trial) -> None:
        if trial.failure and trial.candidate.name:
            raise starting_point_failed(trial.candidate, TrialFailed(trial.failure, trial.detail))
        write_json(self.folder / TRIALS / f"{trial.number:05}.json", asdict(trial))
        self._trials[trial.number] = trial
        outcome = trial.failure or f"{trial.qualifier}{trial.fitness:.2%}"
        log.info("Trial %d: %s (best %.2f%%)", trial.number, outcome, 100 * ranked(self.trials)[0].fitness)


@contextmanager
def open_trials(path: files.PathLike, identity: Mapping[str, Any]) -> Iterator[TrialStore]:
    """Start or resume a search. `identity` is all that must stay the same for its trials to be comparable."""
    folder = Path(path).absolute()
    outputs.check_folder(folder, "a search", earlier=(folder / IDENTITY_FILE).exists())
    files.private_folder(folder)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise ProbelineError(f"Another search is running in {folder}. Wait for it, or name another folder.") from error
    try:
        trial_store, wanted = TrialStore(folder), json.loads(json.dumps(identity))
        if not trial_store.trials:
            write_json(folder / IDENTITY_FILE, wanted)
        found = read_json(dict, folder / IDENTITY_FILE)
        if changed := [name for name in wanted if found.get(name) != wanted[name]]:
            raise ProbelineError(
                f"The search in {folder} differs in its {' and '.join(changed)}. "
                f"Resume it as {IDENTITY_FILE} there describes, or name a new folder."
            )
        yield trial_store
    finally:
        lock.release()


def hash_rows(rows: Iterable[Row]) -> str:
    facts = [(row.key, row.label, row.split, row.group, row.dataset, row.kind) for row in rows]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def write_json(path: Path, content: object) -> None:
    files.write(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(kind: type[T], path: Path) -> T:
    try:
        return parse_record(kind, path.read_bytes(), path)
    except ProbelineError as error:
        raise ProbelineError(f"{error} Restore it, or delete it to have it made again.") from error
