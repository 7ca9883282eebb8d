import json
import math
import tempfile

import numpy as np
import pandas as pd
import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline.activations.extractor import Extractor, extractor_for
from probeline.data import fingerprint
from probeline.evaluation import probes as evaluating
from tests.tiny import toy_rows


def unsplit(count, seed):
    return [{"text": row["text"], "label": row["label"]} for row in toy_rows(count, seed)]


def vectors(count, seed=0):
    labels = np.arange(count) % 2
    return np.random.default_rng(seed).normal(size=(count, 5)) + 3 * labels[:, None], labels


@pytest.fixture
def evaluated(monkeypatch):
    """The rows that the latest evaluation was given."""
    rows, summarise = [], evaluating.summarise

    def spy(given, *rest, **options):
        rows[:] = given
        return summarise(given, *rest, **options)

    monkeypatch.setattr(evaluating, "summarise", spy)
    return rows


def test_score_answers_every_row_in_order(tiny_probe):
    texts = ["the zebra sings", "red boat", "moon " * 400 + "zebra", "red boat", "green hill"]
    labels = [1, None, "maybe", 0, 7]
    rows = [{"id": f"n{9 - at}", "text": text, "label": labels[at]} for at, text in enumerate(texts)]
    scores, threshold = probeline.score(tiny_probe, rows), Probe.load(tiny_probe).threshold
    assert [each.id for each in scores] == [row["id"] for row in rows]
    assert scores[1].logit == scores[3].logit
    for text, each in zip(texts, scores, strict=True):
        (alone,) = probeline.score(tiny_probe, text)
        assert each.logit == pytest.approx(alone.logit, abs=0.2, rel=0.05)
        assert each.probability == pytest.approx(1 / (1 + math.exp(-each.logit)))
        assert each.flagged == (each.logit >= threshold)
    assert scores[0].logit > scores[1].logit


def test_text_store_and_arrays_score_alike(tiny_probe, tiny_store):
    store = probeline.Store.open(tiny_store)
    wanted = [each.logit for each in probeline.score(tiny_probe, str(tiny_store))[:10]]
    for data in (toy_rows(10), [next(store.read(at)) for at in range(10)]):
        assert [each.logit for each in probeline.score(tiny_probe, data)] == pytest.approx(wanted, abs=0.2, rel=0.05)


def test_score_writes_no_text(tiny_probe, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    probeline.score(tiny_probe, ["a private zebra"])
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(path.parent.name == "models" and b"private" not in path.read_bytes() for path in written)


def test_no_row_runs_twice_and_a_second_evaluation_loads_no_model(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path))
    keys, run, rows = [], Extractor._run, toy_rows(40)
    monkeypatch.setattr(Extractor, "_run", lambda self, tasks: keys.extend(t.key for t in tasks) or run(self, tasks))
    probe = probeline.train(rows, model=tiny_model, arch="linear")
    assert len(keys) == 32
    first = probeline.evaluate(probe, rows)
    assert len(keys) == len(set(keys)) == 40
    extractor_for.cache_clear()
    for heavy in ("model", "tokenise"):
        monkeypatch.setattr(Extractor, heavy, property(lambda _: pytest.fail("loaded again")))
    assert json.dumps(probeline.evaluate(probe, rows).to_dict()) == json.dumps(first.to_dict())


@pytest.mark.parametrize("kind", ["splits", "no splits", "texts", "arrays"])
def test_training_rows_are_never_evidence(kind, tiny_model, evaluated):
    rows = unsplit(50, 3)
    data = {
        "splits": (toy_rows(50, 3),),
        "no splits": (rows,),
        "texts": (pd.Series([row["text"] for row in rows]), np.array([row["label"] for row in rows])),
        "arrays": vectors(50),
    }[kind]
    probe = probeline.train(*data, arch="linear", **({} if kind == "arrays" else {"model": tiny_model}))
    probeline.evaluate(probe, *data)
    assert (len(probe.seen), len(evaluated)) == (40, 10)
    assert not set(map(fingerprint, evaluated)) & set(probe.seen.tolist())


def test_training_rows_marked_test_or_respelled_are_not_evidence(tiny_probe):
    rows = [
        row | {"split": "test", "text": row["text"].upper() + " "} for row in toy_rows(20) if row["split"] != "test"
    ]
    with pytest.raises(ProbelineError, match="No row is left"):
        probeline.evaluate(tiny_probe, rows)


def test_calibration_keeps_its_promise_and_spends_its_rows(evaluated):
    probe, (x, y) = probeline.train(*vectors(50), arch="linear"), vectors(120, seed=1)
    with pytest.raises(ProbelineError, match="needs 299 negative"):
        probeline.calibrate(probe, x, y, max_fpr=0.01)
    moved = probeline.calibrate(probe, x[:80][y[:80] == 0], max_fpr=0.1)
    assert moved.record.promise.rows == 40
    assert sum(each.flagged for each in probeline.score(moved, x[:80][y[:80] == 0])) <= 1
    probeline.evaluate(moved, x, y)
    assert len(evaluated) == 80


def test_too_few_rows_for_a_promise_are_refused_before_a_model_is_sought():
    with pytest.raises(ProbelineError, match="needs 299 negative"):
        probeline.train(toy_rows(), max_fpr=0.01)


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        (["a", "b"], [1]),
        (["a", "b"], 1),
        (["a", "b"], "01"),
        ("ab", [0, 1]),
        (pd.DataFrame({"text": ["a", "b"], "id": [1, 2]}), [0, 1]),
        ({"text": ["a", "b"], "id": [1, 2]}, [0, 1]),
        (np.zeros((2, 3)), 1),
        (np.zeros((2, 3)), None),
    ],
)
def test_labels_that_do_not_pair_with_the_data_are_refused(data, labels):
    with pytest.raises(ProbelineError, match="`labels`"):
        probeline.train(data, labels)


def test_generators_pair_with_labels(tiny_probe, evaluated):
    rows = unsplit(6, 8)
    probeline.evaluate(tiny_probe, (row["text"] for row in rows), (row["label"] for row in rows))
    assert [(row.text, row.label) for row in evaluated] == [tuple(row.values()) for row in rows]


def test_column_options_are_refused_with_arrays():
    with pytest.raises(ProbelineError, match="no columns"):
        probeline.train(*vectors(20), group_column="user")


@pytest.mark.parametrize("data", [[], "", [""], [None], 3, np.zeros((2, 5)), np.full((2, 32), np.nan), "gone.jsonl"])
def test_what_cannot_be_read_gets_no_score(data, tiny_probe):
    with pytest.raises(ProbelineError):
        probeline.score(tiny_probe, data)
