"""The evaluator's parts, without any process."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from probeline import Probe, ProbelineError
from probeline.architectures import ARCHITECTURES, build, evolved
from probeline.data import rows_for_arrays, seen_hashes
from probeline.data.splits import validation_thirds
from probeline.nn import Scaler
from probeline.studies.search import evolution, jobs, space
from probeline.studies.search.config import SearchConfig, TrialLimits
from probeline.studies.search.evaluator import Evaluator
from probeline.studies.search.final_fit import finish
from probeline.studies.search.objective import Objective, with_long_rows
from probeline.studies.search.process import JobResult, Runner
from probeline.studies.search.sandbox import sandbox_copy
from probeline.studies.search.trials import Candidate, Trial, TrialFailed
from probeline.training.config import TrainConfig
from probeline.training.recipes import RECIPES, recipe_for

SETTINGS = SearchConfig(long_tokens=128, seeds=2)
TRANSFORM, READOUT = "return self.second(self.first(x), self.heads)", "return pooled.sum(-1)"
TOKENS = torch.randn(400, 12, generator=torch.Generator().manual_seed(0))
GROWING = """
class Softmax(Softmax):
    def update(self, scores, rows, state=None):
        return *super().update(scores, rows, state), torch.zeros(len(rows), 1 + (state[3].shape[1] if state else 0))
"""


def check(name):
    network = build(name, [1, 2], 12).eval()
    jobs.check_shape(network, 2, 10**6)
    jobs.check_scoring(network, lambda: build(name, [1, 2], 12), Scaler(12), TOKENS)
    return network


@pytest.fixture
def register():
    before = set(ARCHITECTURES)
    yield lambda code: evolved.register(code.encode())
    for name in set(ARCHITECTURES) - before:
        del ARCHITECTURES[name]


@pytest.mark.parametrize("name", space.ARCHITECTURES)
def test_all_that_optuna_can_draw_conforms(name):
    assert check(name).aggregation


def test_evolution_starts_from_the_attention_probe(register):
    ours, theirs = check(register(evolution.ATTENTION)), check("attention")
    assert torch.equal(ours.token_scores(TOKENS), theirs.token_scores(TOKENS))
    assert type(ours.active) is type(theirs.active)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (TRANSFORM, "return self.second(self.first(x + x.roll(1, 0)), self.heads)", "rows beside it"),
        (TRANSFORM, TRANSFORM + " + torch.rand(())", "twice"),
        (TRANSFORM, "return self.second(self.first(x.nan_to_num()), self.heads)", "NaN in it"),
        (READOUT, READOUT + " + pooled.mean((1, 2))[:, None]", "seeds beside it"),
        (READOUT, READOUT + " / 0", "NaN or infinity"),
        ("= Softmax()", "= Softmax(); self.norm = torch.nn.LayerNorm(5)", "not the seed"),
        ("= Softmax()", "= Softmax(); self.big = seeds.constant(10**6, value=0.0)", "--max-parameters"),
        ("class Candidate", GROWING + "class Candidate", "grows"),
    ],
)
def test_a_network_that_could_not_stream_is_caught(register, old, new, fault):
    with pytest.raises(TrialFailed, match=fault):
        check(register(evolution.ATTENTION.replace(old, new)))


def test_max_of_rates_and_its_threshold():
    kinds = ["benign"] * 20 + ["hard_negative"] * 10 + ["positive"] * 20
    rows = rows_for_arrays(50, labels=[kind == "positive" for kind in kinds], kinds=kinds)
    objective = Objective(rows, np.tile([10, 5000], 25), SearchConfig(objective="max-of-rates"))
    for wrong, error in [([0], 0.1), ([1], 0.1 * 40 / 200), ([20], 0.1 * 6.7 / 200), ([30, 32, 31], 0.2 * 4 / 200)]:
        assert objective.error((objective.labels == 1) ^ np.isin(range(50), wrong)) == pytest.approx(error)
    for seed in range(20):
        logits = (np.random.default_rng(seed).normal(size=50) + 2 * objective.labels).round(1)
        lowest = min(objective.error(logits >= cut) for cut in [*logits, np.inf])
        assert objective.error(logits >= objective.threshold(logits)) == pytest.approx(lowest)


def test_the_parts_share_nothing_and_each_gets_long_rows(fitted):
    grouped = [replace(row, group=str(at // 8)) for at, row in enumerate(fitted.rows)]
    parts = validation_thirds(grouped, 0)
    assert sum(map(len, parts)) == 40
    assert sum(len({row.group for row in part}) for part in parts) == len({row.group for p in parts for row in p})
    longer = with_long_rows(fitted.select(parts[0]), SETTINGS)
    assert {row.label for row, n in zip(longer.rows, longer.lengths, strict=True) if n > 100} == {0, 1}
    assert with_long_rows(longer, SETTINGS) is longer
    with pytest.raises(ProbelineError, match="Add validation rows"):
        validation_thirds(parts[0][:4], 0)


def test_a_copy_holds_the_activations_and_nothing_else(fitted, tmp_path):
    some = with_long_rows(fitted.select(fitted.rows[:6]), SETTINGS)
    copy = sandbox_copy(some, tmp_path / "copy", labels=False)
    assert all(torch.equal(copy.activations(at), some.activations(at)) for at in range(len(some)))
    assert {(row.label, row.kind, row.dataset, row.messages) for row in copy.rows} == {(None, None, None, ())}
    assert [copy.rows[at].key for at in copy.reading_order()] == sorted(row.key for row in some.rows)
    assert not copy.tokens(0).any()


def test_fitness_and_the_held_out_error_each_have_their_own_rows(fitted, tmp_path, monkeypatch):
    evaluator = Evaluator(fitted, SETTINGS, TrialLimits(), tmp_path)
    (fitness,), (held_out,) = evaluator.fitness, evaluator.held_out

    def trial(flagged=(), change=lambda margins: margins):
        def run(_, job):
            (store,) = job.scored
            assert not {row.key for row in job.labelled.rows} & {row.key for row in store.rows}
            return JobResult(change([1.0 if row.label or row in flagged else -1.0 for row in store.rows])), 0

        monkeypatch.setattr(Runner, "__call__", run)
        return next(evaluator([Candidate(number=0)]))

    for flagged, errors in [((), (0, 0)), (fitness.rows, (50 / 55, 0)), (held_out.rows, (0, 50 / 55))]:
        assert (trial(flagged).fitness, trial(flagged).held_out) == pytest.approx(errors)
    assert trial(change=lambda margins: margins[1:]).failure == "does not conform"
    assert trial(change=lambda margins: [np.nan] * len(margins)).failure == "not finite"


def test_a_full_fit_under_max_of_rates_without_test_rows(fitted, tmp_path, monkeypatch):
    settings = replace(SETTINGS, objective="max-of-rates")
    monkeypatch.setattr(Runner, "__call__", lambda _, job: (JobResult(**job.run()), 0))
    evaluator, path = Evaluator(fitted, settings, TrialLimits(), tmp_path), tmp_path / "best.probe"
    assert (
        finish([Candidate(number=0, arch="linear")], evaluator, fitted.select([]), path, seen_hashes(fitted.rows)) == []
    )
    probe = Probe.load(path)
    store = with_long_rows(fitted.select([row for row in fitted.rows if row.split == "validation"]), settings)
    logits = probe.seed_logits(store.stream(), store.rows).mean(1)
    assert probe.threshold == pytest.approx(Objective(store.rows, store.lengths, settings).threshold(logits))


def test_optuna_learns_from_the_journal_and_repeats_itself():
    history = []
    for start in range(0, 40, 8):
        drawn = space.propose(range(start, start + 8), history, 0)
        assert space.propose([start + 5], history, 0) == [drawn[5]]
        history += [Trial(each, each.recipe_options.get("dropout", 1)) for each in drawn]
    assert all(recipe_for(TrainConfig(recipe_options=each.candidate.recipe_options)) for each in history)
    assert np.median([each.fitness for each in history[24:]]) < np.median([each.fitness for each in history[:16]]) / 2


def test_the_first_candidates_are_near_whatever_the_default_is(monkeypatch):
    monkeypatch.setitem(RECIPES, TrainConfig().recipe, changed := replace(recipe_for(TrainConfig()), dropout=0.123))
    assert space.default_choices()["dropout"] == 0.123
    history = [Trial(each, 0.5) for each in space.starting_points()]
    drawn = space.propose(range(2, 18), history, 0)
    assert all(len(each.arch_options) + len(each.recipe_options) <= 2 for each in drawn)
    assert 10 <= sum(each.arch == TrainConfig().arch for each in drawn) < len(set(map(str, drawn))) == 16
    kept = next(each for each in drawn if "dropout" not in each.recipe_options)
    assert recipe_for(TrainConfig(recipe_options=kept.recipe_options)).dropout == changed.dropout


def test_an_evolved_runner_up_is_fitted_after_an_evolved_winner_fails(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "__call__", lambda _, job: (TrialFailed("crashed", str(len(job.labelled))), 0))
    evaluator = Evaluator(fitted, SETTINGS, TrialLimits(), tmp_path)
    for number in (2, 3):
        with pytest.raises(TrialFailed, match=str(len(fitted))):
            finish(
                [Candidate(number=number, text=evolution.ATTENTION)],
                evaluator,
                fitted.select([]),
                tmp_path / "best",
                seen_hashes([]),
            )
