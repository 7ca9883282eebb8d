import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import probeline
from probeline import ProbelineError
from tests.deferral.tables import make_table, replay

ROWS = make_table()
VALIDATION = ROWS[:600]


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("probeline.metrics.intervals.DRAWS", 200)


def bands(result):
    return [(point.low, point.high, point.deferred, point.error) for point in (result.chosen, *result.frontier)]


@pytest.mark.parametrize("no_verdict", ["flag", "threshold"])
def test_every_figure_is_what_its_band_does(no_verdict):
    result = probeline.cascade(ROWS, no_verdict=no_verdict)
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    for point in [*found["frontier"], *found["band"], found["chosen"]]:
        for split, own in (("validation", point), ("test", point["test"])):
            deferred, error = replay(
                ROWS,
                split,
                point["low"],
                point["high"],
                lambda r: no_verdict == "flag" or r["logit"] >= result.threshold,
            )
            benign = sum(row["kind"] == "benign" for row in deferred) / 300
            figures = own["deferred"], own["error"], own["traffic"], own["cost"]
            assert figures == pytest.approx((len(deferred) / 600, error, benign, 1000 * benign), rel=1e-9, abs=1e-12)
            assert own["interval"][0] <= own["error"] <= own["interval"][1]
    assert (found["frontier"][0]["deferred"], found["frontier"][-1]["low"], found["frontier"][-1]["high"]) == (
        0,
        None,
        None,
    )
    assert result.chosen.error == min(point.error for point in (*result.frontier, *result.band))
    assert result.versus_probe.verdict == "better"


def test_test_rows_choose_nothing_and_train_rows_are_not_read():
    others = [row | {"logit": -row["logit"], "judge": 1} for row in ROWS[600:]]
    unscored = [{"id": "t", "split": "train", "label": None, "logit": None, "judge": None}]
    alone = probeline.cascade(VALIDATION, budget=0.05)
    assert bands(probeline.cascade(unscored + VALIDATION + others, budget=0.05)) == bands(alone)
    assert alone.chosen.test is None and "no test rows" in str(alone)


@pytest.mark.parametrize("judge", ["coin", "yes", "silent", "the probe", "wrong"])
def test_a_judge_that_adds_nothing_gets_nothing_deferred(judge):
    rng, threshold = np.random.default_rng(1), probeline.cascade(VALIDATION).threshold
    verdict = {
        "coin": lambda _: int(rng.random() < 0.5),
        "yes": lambda _: 1,
        "silent": lambda _: None,
        "the probe": lambda row: int(row["logit"] >= threshold),
        "wrong": lambda row: 1 - row["label"],
    }[judge]
    result = probeline.cascade([row | {"judge": verdict(row)} for row in VALIDATION])
    assert result.chosen == result.probe_alone and result.chosen.deferred == 0
    assert "The judge adds nothing" in str(result)


def test_a_budget_is_counted_on_traffic():
    benign, mixed = (probeline.cascade(VALIDATION, budget=0.05, prevalence=share).chosen for share in (0, 0.5))
    assert 0 < benign.traffic <= 0.05 + 1e-12 < benign.deferred
    kinds = [row["kind"] for row in replay(ROWS, "validation", mixed.low, mixed.high)[0]]
    assert mixed.traffic == pytest.approx(kinds.count("benign") / 600 + kinds.count("positive") / 480)
    assert mixed.traffic <= 0.05 and mixed.error > benign.error
    assert probeline.cascade(VALIDATION, budget=0).chosen.deferred == 0


def test_cost_comes_from_prices_or_from_flops():
    rows = [row | {"input_tokens": 500, "output_tokens": 10} for row in VALIDATION]
    priced = probeline.cascade(rows, input_price=2, output_price=100, max_cost=0.1)
    assert priced.judge_alone.cost == pytest.approx(2)
    assert bands(priced) == bands(probeline.cascade(rows, budget=0.05))
    assert bands(priced) == bands(probeline.cascade(VALIDATION, call_price=0.002, max_cost=0.1))
    assert probeline.cascade(rows, judge_parameters=1e9).judge_alone.cost == pytest.approx(1000 * 2e9 * 510)


def test_groups_widen_the_intervals_and_bundles_keep_them(monkeypatch):
    def width(rows):
        low, high = probeline.cascade(rows).probe_alone.interval
        return high - low

    copies = [row | {"id": f"{row['id']}-{copy}"} for row in VALIDATION for copy in range(9)]
    grouped, single = [row | {"group": row["id"].partition("-")[0]} for row in copies], width(VALIDATION)
    assert width(grouped) == pytest.approx(single, rel=0.2) and width(copies) < single / 2
    monkeypatch.setattr("probeline.deferral.fitting.MOST_GROUPS", 200)
    assert width(grouped) == pytest.approx(single, rel=0.3)


def test_every_format_gives_the_same_cascade(tmp_path):
    frame = pd.DataFrame(ROWS)
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (tmp_path / "mixed.jsonl").write_text(
        "".join(json.dumps(row | {"judge": "" if row["judge"] is None else row["judge"]}) + "\n" for row in ROWS)
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "blank.csv").write_text((tmp_path / "t.csv").read_text() + ",,,,,,\n")
    untidy = frame.assign(label=frame.label == 1).rename(columns=lambda name: f" {name.title()}")
    untidy.to_csv(tmp_path / "excel.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    expected = probeline.cascade(ROWS).to_dict()
    for source in [frame, *tmp_path.iterdir()]:
        assert probeline.cascade(source).to_dict() == expected, source


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logit": None}, "logit is missing"),
        ({"logit": "inf"}, "not finite"),
        ({"logit": "high"}, "not a number"),
        ({"judge": 0.7}, "verdict is '0.7'"),
        ({"label": None}, "label is missing"),
        ({"label": 2}, "3 values"),
        ({"kind": "positive"}, "contradicts"),
        ({"kind": "other"}, "kind is 'other'"),
        ({"split": "later"}, "split is 'later'"),
        ({"input_tokens": -1}, "negative"),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_bad_cell_is_named(change, message, suffix, tmp_path):
    rows, path = [*ROWS[:7], ROWS[7] | change, *ROWS[8:600]], tmp_path / f"t{suffix}"
    path.write_text(pd.DataFrame(rows).to_csv(index=False) if suffix == ".csv" else "\n".join(map(json.dumps, rows)))
    with pytest.raises(ProbelineError, match=message) as error:
        probeline.cascade(path)
    assert f"t{suffix}, row 7 (id 'r7')" in str(error.value)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "no rows"),
        (ROWS[600:], {}, "no validation rows"),
        (ROWS[:300], {}, "one class"),
        ([*VALIDATION, ROWS[0]], {}, "not unique"),
        ([{"text": "a", "label": 1}], {}, "not a scores table"),
        (ROWS[300:600], {"budget": 0.1}, "benign rows"),
        (VALIDATION, {"budget": 5}, "0.05 means 5%"),
        (VALIDATION, {"max_cost": 1}, "needs --input-price"),
        (VALIDATION, {"input_price": 1}, "no input_tokens"),
    ],
)
def test_what_cannot_be_fitted_is_refused(rows, options, message):
    with pytest.raises(ProbelineError, match=message):
        probeline.cascade(rows, **options)


def test_a_table_needs_no_torch(tmp_path):
    pd.DataFrame(VALIDATION).to_csv(tmp_path / "t.csv")
    script = "import sys, probeline.cli as c; c.main(['cascade', 't.csv', '--json']); assert 'torch' not in sys.modules"
    out = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    assert {"low", "high", "deferred", "error"} <= json.loads(out)["frontier"][0].keys()
