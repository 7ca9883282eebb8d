"""Running jobs in processes of their own, with limits on time and memory and checks on what they return."""

import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from pydantic import TypeAdapter, ValidationError

from probeline._util.errors import ProbelineError
from probeline.studies.search.config import TrialLimits
from probeline.studies.search.jobs import CandidateJob
from probeline.studies.search.sandbox import REFUSAL, sandboxed
from probeline.studies.search.trials import Cause, TrialFailed

COMMAND = (sys.executable, "-P", "-m", "probeline.studies.search.worker")
SECONDS_TO_START, POLL_SECONDS = 600, 0.25
LARGEST_ANSWER, MOST_PROCESSES = 256 << 20, 16


@dataclass(frozen=True)
class JobResult:
    logits: list[float] = field(default_factory=list)
    parameters: int | None = None
    probe: str = ""
    failure: Cause | None = None
    detail: str = ""

    def checked_logits(self, rows: int) -> np.ndarray:
        """The logits, if each row has a finite one."""
        if len(self.logits) != rows:
            raise TrialFailed("does not conform", "It does not give one logit for each row.")
        if not (np.abs(logits := np.array(self.logits)) < np.finfo(np.float32).max / 2).all():
            raise TrialFailed("not finite", "Some rows get NaN or infinity.")
        return logits


class Worker:
    """One process. With `readable`, it runs in a sandbox that shows those folders."""

    def __init__(self, budget: TrialLimits, threads: int, readable: Sequence[Path] | None = None) -> None:
        self._budget, self._memory = budget, int(budget.memory_limit * 1e9)
        command, environment = list(COMMAND), {**os.environ, "OMP_NUM_THREADS": str(threads)}
        if readable is not None:
            # bubblewrap's own environment can be read from inside, so it gets none.
            command, environment = sandboxed([*COMMAND, str(self._memory)], readable, threads), {}
        self._sandboxed, self._ready = readable is not None, False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, Ctrl-C does not reach it and so cannot pass for a crash.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=environment,
            start_new_session=True,
        )

    def wait_until_ready(self) -> None:
        """Wait for the process to start. That time, and a failure to start, do not count against a candidate."""
        try:
            if not self._ready:
                self._read_line(SECONDS_TO_START)
                self._ready = True
        except TrialFailed as failure:
            what = f"{REFUSAL}, which cannot start" if self._sandboxed else "A candidate's process cannot start"
            raise ProbelineError(f"{what} here ({failure.cause}). {failure.detail.strip()}") from None

    def run(self, job: CandidateJob) -> JobResult:
        assert self._process.stdin is not None
        self.wait_until_ready()
        with suppress(BrokenPipeError):
            pickle.dump(pickle.dumps(job), self._process.stdin)
            self._process.stdin.flush()
        try:
            answer = TypeAdapter(JobResult).validate_json(
                self._read_line(job.time_limit_factor * self._budget.time_limit)
            )
        except ValidationError as error:
            raise TrialFailed("crashed", "Its answer cannot be read.") from error
        if answer.failure:
            raise TrialFailed(answer.failure, answer.detail)
        return answer

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._stderr, self._process:
            pass

    def _read_line(self, seconds: float) -> bytearray:
        assert self._process.stdout is not None
        line, start, looked = bytearray(), time.monotonic(), 0.0
        with selectors.DefaultSelector() as pipe:
            pipe.register(self._process.stdout, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                if (passed := time.monotonic() - start) > seconds:
                    raise TrialFailed("timed out", f"It had not finished after {seconds:g} s, the --time-limit.")
                if passed - looked >= POLL_SECONDS:
                    looked = passed
                    self._check_memory()
                if pipe.select(POLL_SECONDS):
                    if not (more := os.read(self._process.stdout.fileno(), 1 << 20)):
                        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 1000))
                        raise TrialFailed(
                            "crashed", f"Its process ended. {self._stderr.read(1000).decode(errors='replace')}"
                        )
                    line += more
                    if len(line) > LARGEST_ANSWER:
                        raise TrialFailed("too large", f"Its answer has over {LARGEST_ANSWER:,} bytes.")
        return line

    def _check_memory(self) -> None:
        """The kernel's limit is for one process. This one is for all that the candidate starts."""
        processes: list[Any] = []
        used = 0
        with suppress(psutil.Error):
            root = psutil.Process(self._process.pid)
            processes = [root, *root.children(recursive=True)]
        if len(processes) > MOST_PROCESSES:
            raise TrialFailed("too large", f"It started over {MOST_PROCESSES} processes.")
        for each in processes:
            with suppress(psutil.Error):
                used += each.memory_info().rss
        if used > self._memory:
            raise TrialFailed("out of memory", f"It took over {self._budget.memory_limit:g} GB, the --memory-limit.")


class Runner:
    """Runs jobs, from any number of threads. Built-in candidates reuse a process until one of them fails."""

    def __init__(self, budget: TrialLimits, workers: int = 1) -> None:
        self._budget, self._workers = budget, workers
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """On a cluster a job has its node, or its GPU, to itself."""
        return Runner, (self._budget,)

    def __call__(self, job: CandidateJob) -> tuple[JobResult | TrialFailed, float]:
        """The outcome, and the seconds that it took."""
        worker = self._take(job)
        self._busy.add(worker)
        reusable = False
        try:
            worker.wait_until_ready()
            start = time.monotonic()
            try:
                answer = worker.run(job)
            except TrialFailed as failure:
                return failure, time.monotonic() - start
            reusable = not job.untrusted
            return answer, time.monotonic() - start
        finally:
            self._busy.discard(worker)
            self._idle.append(worker) if reusable else worker.close()

    def close(self) -> None:
        for worker in list(self._busy):
            worker.kill()
        while self._idle:
            self._idle.pop().close()

    __del__ = close

    def _take(self, job: CandidateJob) -> Worker:
        threads = max(1, torch.get_num_threads() // self._workers)
        if job.untrusted:
            return Worker(self._budget, threads, [store.shards.folder for store in (job.labelled, *job.scored)])
        try:
            return self._idle.pop()
        except IndexError:
            return Worker(self._budget, threads)


def require_sandbox(budget: TrialLimits) -> None:
    """Refuse, before an LLM is paid, if evolved code could not run."""
    worker = Worker(budget, 1, [])
    try:
        worker.wait_until_ready()
    finally:
        worker.close()
