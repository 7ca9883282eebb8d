"""After the search: fit the winner and the starting points in full, and test them."""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from probeline._util import files
from probeline._util.options import parse_record
from probeline._util.progress import log
from probeline.activations.store.store import Store
from probeline.architectures import evolved
from probeline.probe.record import ProbeRecord
from probeline.studies.search.evaluator import Evaluator
from probeline.studies.search.jobs import FinalFitJob
from probeline.studies.search.objective import Objective
from probeline.studies.search.process import JobResult
from probeline.studies.search.results import TestResult, compare_on_test
from probeline.studies.search.sandbox import in_hash_order, sandbox_copy
from probeline.studies.search.trials import Candidate, TrialFailed, starting_point_failed


def finish(
    candidates: Sequence[Candidate], evaluator: Evaluator, test: Store, path: Path, seen: np.ndarray
) -> list[TestResult]:
    """Write the first candidate's probe to `path`, or raise `TrialFailed` if its full fit fails.

    `seen` holds the fingerprints of the train and validation rows. A test row with nothing to read is not flagged.
    """
    log.info("Fitting the winner and the starting points in full.")
    store, settings = evaluator.store, evaluator.settings
    test = test.select(in_hash_order(test.rows))
    has_text = test.lengths > 0
    read = test.select(list(compress(test.rows, has_text)))
    jobs = []
    for candidate in {each.number: each for each in candidates[: None if len(test) else 1]}.values():
        job = FinalFitJob(candidate, evaluator.training, store, [read], evaluator.device, settings, seen)
        if job.untrusted:
            labelled = sandbox_copy(store, evaluator.scratch / "fitted", labels=True)
            scored = sandbox_copy(read, evaluator.scratch / "test", labels=False)
            job = replace(job, labelled=labelled, scored=[scored], device="cpu")
        jobs.append(job)

    flagged, contents = {}, {}
    for done, outcome, _ in list(evaluator.run(jobs)):
        number = done.candidate.number
        try:
            if isinstance(outcome, TrialFailed):
                raise outcome
            contents[number], record = _checked(outcome, done.candidate, store)
            flagged[number] = np.zeros(len(test), bool)
            flagged[number][has_text] = outcome.checked_logits(len(read)) >= record.threshold
        except TrialFailed as failure:
            if done.candidate.name is None:
                raise
            raise starting_point_failed(done.candidate, failure) from None

    winner = candidates[0]
    if winner.text is not None:
        files.write(path.with_suffix(".py"), winner.text)
    files.write(path, contents[winner.number], private=False)
    if not len(test):
        return []
    objective = Objective(test.rows, test.lengths, settings)
    results = [flagged[each.number] for each in candidates]
    weights = settings.weights if settings.objective == "weighted" else None
    return compare_on_test(candidates, [objective.error(each) for each in results], results, test.rows, weights)


def _checked(answer: JobResult, candidate: Candidate, store: Store) -> tuple[bytes, ProbeRecord]:
    """The probe file and its record. Untrusted code may have written it, so check its code, model and policy."""
    try:
        content = base64.b64decode(answer.probe)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        record = parse_record(ProbeRecord, header["__metadata__"]["probeline"], "Its probe file")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise TrialFailed("does not conform", "Its probe file cannot be read.") from error
    name = candidate.arch if candidate.text is None else evolved.name_of(candidate.text.encode())
    if (record.architecture, record.source, record.policy, record.promise) != (name, store.source, None, None):
        raise TrialFailed("does not conform", "Its probe file describes another probe.")
    return content, record
