"""A candidate's process: jobs come in as pickles from the search, and each answer goes out as a line of JSON."""

import json
import os
import pickle
import queue
import sys
import threading
import traceback
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.studies.search.jobs import CandidateJob
from probeline.studies.search.trials import TrialFailed

LARGEST_FILE, OPEN_FILES = 64 << 20, 64


def main(memory_bytes: str | None = None) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a candidate prints must not mix with the answers.
    if memory_bytes is not None:
        _limit(int(memory_bytes))
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[waiting], daemon=True).start()
    print("{}", file=answers, flush=True)
    while True:
        print(json.dumps(_answer(waiting.get())), file=answers, flush=True)


def _listen(waiting: "queue.SimpleQueue[bytes]") -> None:
    """Queue the jobs. Exit when the pipe closes, which happens even if the search is killed."""
    try:
        while True:
            waiting.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _answer(packed: bytes) -> dict[str, Any]:
    try:
        job: CandidateJob = pickle.loads(packed)
        return job.run()
    except TrialFailed as failure:
        return {"failure": failure.cause, "detail": failure.detail}
    except Exception as error:
        memory = isinstance(error, MemoryError) or "allocate memory" in str(error) or "out of memory" in str(error)
        not_finite = isinstance(error, ProbelineError) and "not finite" in str(error)
        cause = "out of memory" if memory else "not finite" if not_finite else "crashed"
        return {"failure": cause, "detail": traceback.format_exc(-3)[-2000:]}


def _limit(memory_bytes: int) -> None:
    """Hard limits, which a process without capabilities cannot raise again."""
    import resource

    for kind, most in (
        (resource.RLIMIT_DATA, memory_bytes),
        (resource.RLIMIT_FSIZE, LARGEST_FILE),
        (resource.RLIMIT_NOFILE, OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (most, most))


if __name__ == "__main__":
    main(*sys.argv[1:])
