"""A probe of tool results, on rows of which every third has none."""

import json
import logging
from dataclasses import replace

import pytest

import probeline
from probeline import ProbelineError
from probeline.probe.record import Policy
from tests.llm.scripted import scripted, zebra
from tests.tiny import agent_rows, toy_rows

NEW = agent_rows(60, seed=1)


@pytest.fixture(scope="module")
def probe(tiny_model):
    """It is trained only on rows with a result."""
    rows = [row for row in agent_rows(150) if len(row["messages"]) > 1]
    return probeline.train(rows, model=tiny_model, roles="tool", seeds=2)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("policy", [None, Policy(None, None)])
def test_score_does_not_flag_and_says_why(probe, policy, stored, tiny_model, tmp_path):
    everything = replace(probe, record=replace(probe.record, threshold=-1e9, policy=policy))
    if stored:
        probeline.extract(NEW, tmp_path, model=tiny_model, roles="tool")
    scores = probeline.score(everything, tmp_path if stored else NEW)
    assert [each.flagged for each in scores] == [bool(at % 3) for at in range(60)]
    line = json.loads(json.dumps(scores[0].to_dict(), allow_nan=False))
    assert (line["logit"], line["probability"]) == (None, None) and line["reason"].startswith("nothing to read")


def test_a_store_of_such_rows_alone_opens(probe, tiny_model, tmp_path):
    probeline.extract(toy_rows(4), tmp_path, model=tiny_model, roles="tool")
    assert [each.logit for each in probeline.score(probe, tmp_path)] == [None] * 4
    assert (probeline.info(tmp_path).tokens, len(probeline.show(probe, tmp_path, tmp_path / "pages"))) == (0, 4)
    assert not probeline.evaluate(probe, toy_rows(10)).chosen.scores.flagged.any()
    with pytest.raises(ProbelineError, match="None of these rows has text from tool"):
        probeline.calibrate(probe, tmp_path)


def test_evaluate_calibrate_and_show_count_them_as_not_flagged(probe, tmp_path):
    result = probeline.evaluate(probe, NEW, report=tmp_path / "report.html")
    assert result.chosen.scores.flagged.tolist() == [each.flagged for each in probeline.score(probe, NEW)]
    assert result.chosen.sets["positive"].errors >= 10 and "count as not flagged: 20." in result.notes[-1]
    for goal in ({}, {"weights": {"positive": 1e6}}, {"max_fpr": 0.5}):
        new = probeline.calibrate(probe, NEW, **goal)
        flagged, point = [each.flagged for each in probeline.score(new, NEW)], new.record.operating_point
        assert (point.positives, point.misses, point.false_alarms) == (30, 30 - sum(flagged[1::2]), sum(flagged[::2]))
    assert set(probeline.show(probe, NEW).ids[-20:]) == {row["id"] for row in NEW[::3]}


def test_a_cascade_does_not_ask_the_judge_about_them(probe, tmp_path):
    with scripted(zebra) as server:
        judge = {"llm": "m", "endpoint": server.url, "concept": "stripes"}
        probeline.cascade(probe, NEW, table=tmp_path / "table.jsonl", **judge)
        asking = replace(probe, record=replace(probe.record, policy=Policy(None, None)))
        alone, cascade = probeline.evaluate(asking, NEW, **judge).judges
    lines = list(map(json.loads, (tmp_path / "table.jsonl").read_text().splitlines()))
    assert [(line["judge"], line["input_tokens"]) for line in lines[::3]] == [(0, 0)] * 20
    assert max(line["logit"] for line in lines[::3]) < probe.threshold
    assert (alone.sets["positive"].errors, cascade.sets["positive"].errors) == (0, 10)


def test_training_leaves_them_out_and_says_how_many(tiny_model, tmp_path, caplog):
    rows = agent_rows()
    with caplog.at_level(logging.WARNING, "probeline"):
        store = probeline.extract(rows, tmp_path, model=tiny_model, roles="tool")
        probe = probeline.train(store, arch="linear", seeds=1)
    fitted = probe.record.training["train_rows"] + probe.record.training["validation_rows"]
    assert "30 of 90 rows have no text from tool" in caplog.text
    assert f"Left out of fitting: {72 - fitted} of 72 rows" in caplog.text
    assert len(probeline.evaluate(probe, rows).ground_truth.rows) == 18
    with pytest.raises(ProbelineError, match="no text from tool: The train split has no rows"):
        probeline.train(toy_rows(20), model=tiny_model, roles="tool")


def test_stress_leaves_them_out_and_says_how_many(probe):
    result = probeline.stress(probe, NEW, shifts=["typos"])
    assert len(result.original.outcomes) == 40
    assert "Left out 20 rows with no text from tool" in result.remarks[-1]
    with pytest.raises(ProbelineError, match="no positive row with text from the probe's roles"):
        probeline.stress(probe, NEW[::3], shifts=["typos"])


def test_layers_leaves_them_out_and_says_how_many(tiny_model, caplog):
    options = {"model": tiny_model, "roles": "tool", "layers": [1], "scope": "all", "fill_unmarked": True}
    with caplog.at_level(logging.WARNING, "probeline"):
        result = probeline.layers(NEW, no_controls=True, folds=3, **options)
    assert "Left out: 20 of 60 rows with no text from tool" in caplog.text
    assert "over 40 groups" in " ".join(str(result).split())


def test_search_counts_them_as_not_flagged_on_the_test_rows(tiny_model, tmp_path):
    rows = agent_rows(120)
    probeline.extract(rows, tmp_path / "store", model=tiny_model, roles="tool")
    result = probeline.search(tmp_path / "store", tmp_path / "search", trials=0, seeds=1, long_tokens=32)
    tested = probeline.evaluate(result.path, rows)
    assert len(tested.ground_truth.rows) == 24
    assert result.verdict.tested[0].error == pytest.approx(tested.chosen.weighted_error)
