import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import probeline
from probeline import ProbelineError
from probeline.activations.store import cache
from probeline.cli import main
from probeline.data import read_rows
from probeline.evaluation import Scored
from probeline.evaluation.left_out import measure_folds, source_folds
from probeline.metrics import wilson
from tests._util.test_cluster import stored_keys
from tests.tiny import toy_rows, toy_text


def source(name, labels=(0, 1), word="zebra", count=60):
    rng = random.Random(name)
    return [
        {"text": toy_text(rng, label, 9).replace("zebra", word), "label": label, "dataset": name}
        for label in labels * (count // len(labels))
    ]


# The positives of "odd" hold a word that no other source has, and "calm" has none.
ROWS = [*source("farm"), *source("zoo"), *source("odd", word="assistant"), *source("calm", labels=(0,), count=30)]
QUICK = {"recipe": "fast", "seeds": 1}


def perfect(fold):
    logits = np.array([2.0 * row.label - 1 for row in fold.tested])
    return Scored("probe", logits, 0.0, np.ones(len(logits)))


@pytest.fixture(scope="module")
def store(tiny_model, tmp_path_factory):
    probeline.extract(ROWS, folder := tmp_path_factory.mktemp("sources"), model=tiny_model)
    return folder


def test_each_figure_is_that_of_train_on_the_other_sources(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path))
    result = probeline.leave_one_out(ROWS, model=tiny_model, seed=3, **QUICK)
    (cached,) = cache.entries()
    assert set(stored_keys(cached.folder).values()) == {1}

    odd = [row for row in ROWS if row["dataset"] == "odd"]
    probe = probeline.train([row for row in ROWS if row not in odd], model=tiny_model, seed=3, **QUICK)
    scores, found = probeline.score(probe, odd), result.sources["odd"]
    assert found.threshold == probe.threshold
    assert found.probe.auroc.value == pytest.approx(roc_auc_score([0, 1] * 30, [each.logit for each in scores]))
    assert found.probe.misses.count == sum(not each.flagged for each in scores[1::2]) > 15
    assert found.probe.false_alarms.count == sum(each.flagged for each in scores[::2])
    assert found.probe.misses.interval == pytest.approx(wilson(found.probe.misses.count, 30))
    assert result.sources["zoo"].baseline.auroc.value > 0.9 > found.baseline.auroc.value

    calm, figures = result.sources["calm"].probe, [each.probe for each in result.sources.values()]
    assert (calm.auroc, calm.misses, calm.false_alarms.total) == (None, None, 30)
    assert result.mean.misses.rate == pytest.approx(np.mean([each.misses.rate for each in figures if each.misses]))
    assert result.mean.false_alarms.rate == pytest.approx(np.mean([each.false_alarms.rate for each in figures]))


def test_no_text_group_or_conversation_of_a_source_trains_its_probe():
    asked = {"role": "user", "content": "What do the animals in the northern enclosure eat in winter?"}
    later = [asked, {"role": "assistant", "content": "Hay."}, {"role": "user", "content": "And in summer?"}]
    ties = [
        ({"text": "A Copy"}, {"text": "a  copy"}),
        ({"text": "one twin", "group": "g"}, {"text": "the other twin", "group": "g"}),
        ({"messages": [asked]}, {"messages": later}),
    ]
    tied = [
        {**row, "label": 0, "dataset": name, "id": f"{name} {at}"}
        for at, pair in enumerate(ties)
        for name, row in zip(("farm", "zoo"), pair, strict=True)
    ]
    plain = [{**row, "id": str(at)} for at, row in enumerate(ROWS)]
    rows = [replace(read_rows([row])[0], split="train") for row in [*plain, *tied]]
    folds = {fold.name: fold for fold in source_folds(rows, None)[0]}
    for name, fold in folds.items():
        assert fold.tested == [row for row in rows if row.dataset == name]
        assert name not in {row.dataset for row in fold.fitted}
        kept = {row.id for row in fold.fitted} & {row["id"] for row in tied}
        assert (len(kept), fold.related) == ((0, 3) if name in ("farm", "zoo") else (6, 0))
    assert "up to 3 rows" in str(measure_folds(list(folds.values()), {}, perfect, None))


def test_a_source_that_holds_every_positive_is_skipped_with_a_note():
    rows = read_rows([*source("a", (0,)), *source("b", (0,)), *source("attacks", (1,))])
    result = measure_folds(*source_folds(rows, None), perfect, None)
    assert list(result.sources) == ["a", "b"] and (result.mean.auroc, result.mean.misses) == (None, None)
    assert "Without attacks" in result.notes[0] and "only one class" in result.notes[0]


def test_the_interval_of_a_mean_covers_it():
    folds, rates = source_folds(read_rows(ROWS), None)[0], {"calm": 0.02, "farm": 0.1, "odd": 0.5, "zoo": 0.3}
    # Without training rows there is no baseline to fit.
    folds, rng = [replace(fold, fitted=[]) for fold in folds], np.random.default_rng(0)

    def noisy(fold):
        return replace(perfect(fold), logits=rng.random(len(fold.tested)), threshold=1 - rates[fold.name])

    means = [measure_folds(folds, {}, noisy, None).mean.false_alarms for _ in range(300)]
    assert 0.92 < np.mean([each.low <= 0.23 <= each.high for each in means]) < 0.99


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (toy_rows(), "no named source.*--dataset-column"),
        (source("farm"), "two or more sources, and the data has only farm"),
        ([*source("a", (0,)), *source("b", (1,))], "No source can be left out. Without a"),
        ([{**row, "dataset": str(at)} for at, row in enumerate(ROWS)], "the most is 100"),
    ],
)
def test_sources_that_cannot_be_left_out_are_refused_before_the_model_is_opened(rows, message):
    with pytest.raises(ProbelineError, match=message):
        probeline.leave_one_out(rows, model="no/such-model")


def test_the_command_on_a_store(store, tmp_path, capsys):
    command = ["evaluate", str(store), "--leave-one-out", "--arch", "linear", "--weights.positive", "50"]
    main([*command, "--json", "--report", str(tmp_path / "report.html")])
    printed = json.loads(capsys.readouterr().out)
    result = probeline.leave_one_out(store, arch="linear", weights={"positive": 50})
    assert printed == result.to_dict() != probeline.leave_one_out(store, arch="linear").to_dict()
    assert printed["about"]["architecture"] == "linear" and list(printed["sources"]) == ["calm", "farm", "odd", "zoo"]
    assert f"{printed['mean']['auroc']:.3f}" in str(result) and "TF-IDF" in str(result)
    assert f"{printed['mean']['baseline']['auroc']:.3f}" in Path(tmp_path, "report.html").read_text("utf-8")


def test_another_label_column_of_a_store_and_rows_with_nothing_to_read(tiny_model, tmp_path):
    rows = [{**row, "other": 1 - row["label"]} for row in [*source("farm"), *source("zoo")]]
    rows[0]["other"] = None
    rows.append({"messages": [{"role": "assistant", "content": "zebra"}], "label": 0, "other": 0, "dataset": "zoo"})
    store = probeline.extract(rows, tmp_path, model=tiny_model)
    found = probeline.leave_one_out(store, label_column="other", arch="linear").sources
    assert [(each.probe.misses.total, each.probe.false_alarms.total) for each in found.values()] == [(29, 30), (30, 31)]
    assert probeline.leave_one_out(rows, model=tiny_model, roles="user", arch="linear").sources["zoo"].rows == 61


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("PROBE STORE --leave-one-out", "trains its own probes"),
        ("STORE --leave-one-out --concept zebras", "no probe or judge"),
        ("PROBE STORE --arch linear", "need --leave-one-out"),
        ("STORE", "Or add --leave-one-out"),
        ("STORE --leave-one-out --max-fpr 0.001", "2,995"),
    ],
)
def test_flags_that_do_not_go_together(store, tiny_probe, capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", *(str({"PROBE": tiny_probe, "STORE": store}.get(word, word)) for word in words.split())])
    assert message in capsys.readouterr().err


def test_an_ordinary_evaluation_says_which_sources_are_known(tiny_model, tiny_probe):
    rows = [{**row, "dataset": "farm"} for row in toy_rows()]
    for data, scope in [
        (rows, "known sources: the training rows came from the same"),
        ([*rows, *({**row, "split": "test"} for row in source("zoo"))], "except those of zoo"),
        (source("zoo"), "known sources if"),
    ]:
        note = probeline.evaluate(tiny_probe, data, model=tiny_model).notes[-1]
        assert scope in note and "--leave-one-out" in note
