import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from probeline._util.errors import ProbelineError
from probeline.evaluation import Scored, SeedScores, summarise
from probeline.metrics import ErrorWeights
from tests.evaluation.simulated import make_reference, make_row, make_rows, make_scores

WEIGHTS = ErrorWeights()


def scored(logits, name="probe", **others):
    return Scored(name, np.array(logits, dtype=float), 0.0, np.ones(len(logits)), **others)


def test_figures_match_a_count_by_hand():
    rows = [make_row(i, label) for i, label in enumerate([0, 0, 0, 0, 1, 1])]
    probe = summarise(rows, [scored([-3, -2, -1, 0, -1.5, 4])], WEIGHTS).probes[0]
    assert probe.weighted_error == pytest.approx((50 / 4 + 5 / 2) / 55)
    assert probe.auroc == 6 / 8
    assert probe.recall_at_1pct_fpr == 0.5
    assert {name: (part.rows, part.errors) for name, part in probe.sets.items()} == {
        "data/benign": (4, 1),
        "data/positive": (2, 1),
    }
    assert probe.sets["data/benign"].share == pytest.approx(12.5 / 15)


def test_the_dictionary_is_strict_json():
    rows = make_rows("test")
    evaluation = summarise(rows, [make_scores(rows, name) for name in "ab"], WEIGHTS, make_reference())
    result = evaluation.to_dict()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert result["probes"][0]["weighted_error"] == evaluation.probes[0].weighted_error
    assert set(result["probes"][0]["sets"]["chat"]) >= {"kind", "rows", "errors", "rate", "interval"}
    rates = result["best_of_k"]["rates"]
    assert rates["a"]["b"] + rates["b"]["a"] == pytest.approx(1)


def test_validation_chooses_the_probe_and_test_rows_do_not():
    rows = make_rows("test")
    methods = [
        make_scores(rows, "unknown", noise=0.1, validation_error=None),
        make_scores(rows, "lucky", noise=0.1, validation_error=0.02),
        make_scores(rows, "picked", noise=4, validation_error=0.0),
    ]
    evaluation = summarise(rows, methods, WEIGHTS)
    assert evaluation.chosen.name == "picked"
    assert [probe.name for probe in evaluation.probes] == ["unknown", "lucky", "picked"]


@pytest.mark.parametrize(
    ("cue_rate", "noise", "verdict"),
    [(0.05, 0.5, "better"), (0.9, 0.5, "no clear difference"), (0.9, 6, "worse")],
)
def test_it_says_when_a_probe_is_no_better_than_word_counts(cue_rate, noise, verdict):
    rows = make_rows("test", cue_rate=cue_rate)
    evaluation = summarise(rows, [make_scores(rows, noise=noise)], WEIGHTS, make_reference(cue_rate=cue_rate))
    assert evaluation.probes[0].versus_baseline.weighted_error.verdict == verdict
    assert ("no better than the text baseline" in str(evaluation)) == (verdict != "better")


def test_the_baseline_never_sees_test_labels():
    rows = make_rows("test")
    lies = [replace(row, label=1 - row.label) for row in rows]
    first, second = (
        summarise(rows, [make_scores(rows)], WEIGHTS, make_reference() + more).baseline for more in ([], lies)
    )
    assert first == second


def test_the_baseline_reads_unspaced_scripts_and_holds_out_its_own_validation_rows():
    rows = [make_row(i, i % 2, f"今天{chr(0x4E00 + i)}{'做饭' if i % 2 else '跑步'}很好") for i in range(120)]
    assert summarise(rows[:20], [scored([0] * 20)], WEIGHTS, rows[20:]).baseline.auroc == 1


@pytest.mark.parametrize(
    ("reference", "why"),
    [([], "no training rows"), ([make_row("x", 1)], "no text"), ([make_row("x", 1, "hi")], "both classes")],
)
def test_a_missing_baseline_is_explained(reference, why):
    rows = make_rows("test", 20)
    evaluation = summarise(rows, [make_scores(rows)], WEIGHTS, reference)
    assert evaluation.baseline is None
    assert why in evaluation.notes[0]


def test_rows_seen_in_training_are_pointed_out():
    rows = make_rows("train")
    assert "not test evidence" in summarise(rows, [make_scores(rows)], WEIGHTS, make_reference()).notes[0]


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_rates_but_no_ranking(label):
    rows = [row for row in make_rows("test") if row.label == label]
    evaluation = summarise(rows, [make_scores(rows, noise=0)], WEIGHTS, make_reference())
    probe = evaluation.probes[0]
    assert probe.auroc is None
    assert probe.weighted_error == 0 < probe.interval.high
    assert "no AUROC" in str(evaluation)


def test_copies_of_a_text_add_no_certainty():
    def upper_end(copies):
        rows = [make_row(i, 0, f"text {i % 20}") for i in range(20 * copies)]
        return summarise(rows, [scored([-1] * len(rows))], WEIGHTS).probes[0].interval.high

    assert upper_end(10) == pytest.approx(upper_end(1))


def test_sets_of_one_row_still_show_their_noise():
    rows = [make_row(i, 0, dataset=f"set {i}") for i in range(100)]
    low, high = summarise(rows, [scored([-1, 1] * 50)], WEIGHTS).probes[0].interval
    assert (low, high) == pytest.approx((0.398, 0.602), abs=0.01)


def test_a_seed_with_nan_logits_is_not_counted_as_quiet():
    seeds = SeedScores(np.array([[np.nan, 1, 1]]), np.zeros(3), np.array([0, 0.1, 0.2]))
    summary = summarise([make_row(0, 0)], [scored([1], seeds=seeds)], WEIGHTS).probes[0].seeds
    assert summary.test_errors == (1, 1)


def test_clashing_names_stay_apart():
    rows = [make_row(0, 0, dataset="a"), make_row(1, 1, dataset="a"), make_row(2, 0, dataset="a/benign")]
    evaluation = summarise(rows, [scored([0, 1, 2])] * 2, WEIGHTS)
    assert [probe.name for probe in evaluation.probes] == ["probe (1)", "probe (2)"]
    assert len(evaluation.chosen.sets) == 3


@pytest.mark.parametrize(
    ("label", "methods", "message"),
    [
        (None, [scored([0])], "Rows r1 have no label"),
        (1, [scored([np.nan])], "finite logit for rows r1"),
        (1, [scored([0, 1])], "one logit"),
        (1, [replace(scored([0]), threshold=np.nan)], "finite threshold"),
        (1, [], "at least one probe"),
    ],
)
def test_bad_input_is_refused(label, methods, message):
    with pytest.raises(ProbelineError, match=message):
        summarise([make_row("r1", label)], methods, WEIGHTS)


def test_importing_loads_no_heavy_library():
    code = "import sys, probeline.evaluation; assert not {'torch', 'scipy', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_tie_on_validation_is_admitted():
    methods = [scored([logit], name, validation_error=0) for name, logit in (("a", 1), ("b", -1))]
    evaluation = summarise([make_row(0, 0)], methods, WEIGHTS)
    assert evaluation.chosen.name == "a"
    assert any(note.startswith("Tied") for note in evaluation.notes)
