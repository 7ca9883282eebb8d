"""The default stays unless it is beaten beyond noise. Jobs run in this process, and some are scripted."""

import shutil
import zlib

import numpy as np
import pytest

import probeline
from probeline import Probe, Store
from probeline.data import prepare_splits, read_rows
from probeline.studies.search import space
from probeline.studies.search.conditions import left_out_groups
from probeline.studies.search.evaluator import Evaluator
from probeline.studies.search.jobs import TrialJob
from probeline.studies.search.process import JobResult, Runner
from probeline.studies.search.trials import Candidate
from tests.evaluation.test_left_out import source
from tests.tiny import toy_rows

SMALL = {"seeds": 1, "long_tokens": 64, "workers": 1}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(Runner, "__call__", lambda _, job: (JobResult(**job.run()), 0))


@pytest.fixture(scope="module")
def store(tiny_model, tmp_path_factory):
    rows = [row for name in ("farm", "zoo") for row in source(name, count=600)]
    return probeline.extract(rows, tmp_path_factory.mktemp("store"), model=tiny_model)


@pytest.fixture
def scripted(store, tmp_path, monkeypatch):
    """A search in which `wrong(job, row)` says whether a candidate errs. Starting points err on a third."""

    def run(wrong, **options):
        def answer(job):
            rows = [row for each in job.scored for row in each.rows]
            errs = [wrong(job, row) if job.candidate.name is None else chance(row) < 1 / 3 for row in rows]
            return {"logits": [1.0 if row.label != err else -1.0 for row, err in zip(rows, errs, strict=True)]}

        monkeypatch.setattr(TrialJob, "run", answer)
        monkeypatch.setattr("probeline.studies.search.run.finish", lambda *given: given[3].touch() or [])
        return probeline.search(store, tmp_path, **{"trials": 1, **SMALL, **options})

    return run


def chance(row, *salt):
    return zlib.crc32(f"{row.key} {salt}".encode()) / 2**32


def sees_both(job):
    return len({row.dataset for row in job.labelled.rows}) == 2


def test_a_clear_gain_replaces_the_default_and_is_not_confirmed_twice(scripted):
    result = scripted(lambda job, row: chance(row) < 0.05)
    confirmation = result.verdict.confirmation
    assert result.best.number == 2 and confirmation.interval[0] < confirmation.gain == pytest.approx(
        1 / 3 - 0.05, abs=0.08
    )
    assert "beats the default" in str(result)
    assert scripted(lambda job, row: 1 / 0).verdict == result.verdict
    extended = scripted(lambda job, row: job.settings.seed > 0 and chance(row) < 0.05, trials=2)
    assert (extended.verdict.confirmation.challenger.number, extended.best.number) == (3, 2)


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param(lambda job, row: chance(row) < (0.33 if job.settings.seed else 0.2), id="a lucky seed"),
        pytest.param(lambda job, row: chance(row) < 0.32, id="a gain within noise"),
        pytest.param(lambda job, row: job.settings.seed == 3 and chance(row) < 0.4, id="one run is lost"),
        pytest.param(lambda job, row: not sees_both(job) and chance(row) < 0.6, id="worse on new sources"),
        pytest.param(lambda job, row: "shift" in row.extra and chance(row) < 0.7, id="worse under shifts"),
    ],
)
def test_the_default_is_kept(scripted, wrong):
    result = scripted(wrong)
    confirmation = result.verdict.confirmation
    assert (confirmation.challenger.number, confirmation.passed, result.best.candidate.name) == (2, False, "default")
    assert confirmation.interval and "the default is kept" in " ".join(str(result).split())


def test_a_left_out_source_is_judged_by_the_probe_that_never_saw_it(scripted):
    def wrong(job, row):
        assert "test" not in {each.split for each in (row, *job.labelled.rows)}
        return not sees_both(job) and row.dataset in {each.dataset for each in job.labelled.rows}

    assert scripted(wrong).trials[2].rates["error on left-out sources"] == 0


def test_when_every_candidate_overfits_the_probe_is_the_one_that_train_makes(tiny_model, tmp_path, monkeypatch):
    """Real training. Each candidate is untrained, but gets every fitness row right, as if by luck."""
    store = probeline.extract(toy_rows(), tmp_path / "store", model=tiny_model)
    weak = {"arch": "attention", "recipe_options": {"epochs": 1, "fewest_steps": 0, "learning_rate": 1e-9}}
    monkeypatch.setattr(space, "propose", lambda numbers, *_: [Candidate(number=at, **weak) for at in numbers])
    flags = Evaluator.flags

    def lucky(self, *given):
        for candidate, found, cost in flags(self, *given):
            if candidate.name is None:
                found |= {(False, row.dataset, row.key): bool(row.label) for each in self.fitness for row in each.rows}
            yield candidate, found, cost

    monkeypatch.setattr(Evaluator, "flags", lucky)
    result = probeline.search(store, tmp_path / "search", trials=3, **SMALL)
    assert [each.fitness for each in result.trials[2:]] == [0, 0, 0] and result.best.fitness > 0
    assert result.best.candidate.name == "default" and result.verdict.confirmation.challenger.number == 2
    found, default = Probe.load(result.path), probeline.train(store)
    assert found.threshold == default.threshold
    assert probeline.score(found, store) == probeline.score(default, store)


def test_without_the_model_it_says_that_shifts_are_left_out(tiny_model, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("probeline._util.progress.log.propagate", True)
    probeline.extract(toy_rows(), tmp_path / "store", model=shutil.copytree(tiny_model, tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    monkeypatch.setattr(TrialJob, "run", lambda job: {"logits": np.zeros(sum(map(len, job.scored))).tolist()})
    result = probeline.search(Store.open(tmp_path / "store"), tmp_path / "search", trials=0, **SMALL)
    assert "not measured on shifts" in caplog.text and "error on shifts" not in result.best.rates
    assert result.best.candidate.name == "default"
    with pytest.raises(probeline.ProbelineError, match="differs in its shifts"):
        probeline.search(tmp_path / "store", tmp_path / "search", trials=0, model=tiny_model, **SMALL)


def test_sources_are_left_out_in_groups_that_leave_both_classes():
    def groups(classes):
        rows = prepare_splits(read_rows([row for name, labels in classes.items() for row in source(name, labels)]))
        fitted = [row for row in rows if row.split != "test"]
        return left_out_groups(fitted, [fitted])

    assert groups({"a": (0, 1)}) == groups({"a": (0,), "b": (1,)}) == []
    assert groups({"a": (0,), "b": (0,), "c": (1,)}) == [{"a"}, {"b"}]
    assert groups({"a": (1,), "b": (0,), "c": (0,), "d": (1,), "e": (0,)}) == [{"a", "e"}, {"b", "d"}, {"c"}]
    unnamed = read_rows([{**row, "kind": "hard_negative"} if at % 4 == 0 else row for at, row in enumerate(toy_rows())])
    assert left_out_groups([row for row in unnamed if row.split != "test"], [unnamed]) == []
