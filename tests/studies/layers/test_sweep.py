import csv
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from transformers import AutoModelForCausalLM

import probeline
from probeline import ProbelineError
from probeline.activations.tokens import ID, token_weights
from probeline.cli import main
from probeline.studies.layers.attention import attention_reader
from probeline.studies.layers.config import LayersConfig
from probeline.studies.layers.plan import make_plan
from probeline.studies.layers.results import token_and_response_scores
from tests.tiny import toy_text

EXAMPLE = Path(__file__).parents[3] / "examples" / "evaluation-awareness"
SPLITS = ["train", "train", "validation", "test"]


@pytest.fixture(scope="module")
def store(tiny_model, tmp_path_factory):
    """Pairs of responses that differ in one marked phrase."""
    rng, rows = random.Random(0), []
    for group in range(24):
        prompt, head, tail = (toy_text(rng, False, 4) for _ in range(3))
        for label, cue in enumerate(("user user", "zebra zebra")):
            turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": f"{head} {cue} {tail}"}]
            marks = [{"start": len(head) + 1, "end": len(head) + 1 + len(cue), "weight": 1 + group % 3}]
            rows.append({"messages": turns, "label": label, "group": group, "marks": marks})
    folder = tmp_path_factory.mktemp("marked")
    return probeline.extract(rows, folder, model=tiny_model, layers=[0, 2], roles=["assistant"])


def with_splits(store):
    return store.select([replace(row, split=SPLITS[int(row.group) % 4]) for row in store.rows])


@pytest.mark.parametrize("ungraded", [False, True])
def test_figures_and_probes_equal_scikit_learns(store, ungraded):
    store = with_splits(store).select(layers=[2])
    result = probeline.layers(store, C=20, ungraded=ungraded)
    x = [store.activations(at).float().numpy() for at in range(len(store))]
    weights = [token_weights(row.marks, store.tokens(at)) for at, row in enumerate(store.rows)]
    labels = [np.full(len(each), row.label) for each, row in zip(x, store.rows, strict=True)]

    def of(split, values):
        return np.concatenate([each for each, row in zip(values, store.rows, strict=True) if row.split == split])

    marks, truth = of("train", weights), of("test", labels)
    for method, own in (("all tokens", np.ones(len(marks))), ("marked tokens", np.sign(marks) if ungraded else marks)):
        peer = LogisticRegression(C=20, solver="liblinear", tol=1e-10).fit(of("train", x), of("train", labels), own)
        chance, found = peer.predict_proba(of("test", x))[:, 1], result.line(method, 2).figures["token"]
        assert found["auc"].value == pytest.approx(metrics.roc_auc_score(truth, chance), abs=2e-3)
        assert found["f1"].value == pytest.approx(metrics.f1_score(truth, chance > 0.5))
        assert found["accuracy"].value == pytest.approx(metrics.accuracy_score(truth, chance > 0.5))
    bare = of("test", weights) == 0
    unmarked = result.line("tested on unmarked").figures["token"]["auc"].value
    assert unmarked == pytest.approx(metrics.roc_auc_score(truth[bare], chance[bare]), abs=2e-3)
    assert result.line("random tokens").training_tokens == result.line().training_tokens == (marks > 0).sum()

    probe, wanted = result.probes[2], [peer.predict_proba(each)[:, 1] for each in x]
    np.testing.assert_allclose(probe.trace([x[0]]).local, peer.decision_function(x[0]), atol=4e-3)
    scores = [each.probability for each in probeline.score(probe, store)]
    np.testing.assert_allclose(scores, [each.mean() for each in wanted], atol=1e-3)


def test_test_rows_choose_nothing(store):
    store = with_splits(store)
    flipped = store.select([replace(row, label=1 - row.label) if row.split == "test" else row for row in store.rows])
    first, second = (probeline.layers(each, C=20, no_controls=True) for each in (store, flipped))
    assert first.best == second.best and first.probes[2].record == second.probes[2].record
    areas = [each.line().figures["token"]["auc"].value for each in (first, second)]
    assert areas[0] > 0.6 and sum(areas) == pytest.approx(1)


def test_nested_folds_keep_groups_whole_and_tests_unseen(store):
    plan = make_plan(store.rows, LayersConfig())
    assert len(plan.rounds) == 5 and (plan.part[::2] == plan.part[1::2]).all()
    assert (make_plan(store.rows[::-1], LayersConfig()).part[::-1] == plan.part).all()
    for test, validation in plan.rounds:
        assert sorted(part for part, _ in (test, *validation)) == list(range(5))
        assert not any(plan.trains_on[model, [part, test.part]].any() for part, model in (test, *validation))


def test_the_command_writes_probes_that_show_and_monitor_accept(store, tiny_model, tmp_path, capsys):
    main(["layers", str(store.shards.folder.parent), "--C", "20", "--attention", "-o", str(tmp_path)])
    assert "Spearman correlation" in capsys.readouterr().out
    lines = {(each["method"], each["layer"]): each for each in csv.DictReader((tmp_path / "layers.csv").open())}
    assert len(lines) == 5 * 3 + 2 and (tmp_path / "layers.png").read_bytes().startswith(b"\x89PNG")
    # An embedding knows no context, and the unmarked words of a pair are the same.
    assert float(lines["tested on unmarked", "0"]["token_auc"]) == pytest.approx(0.5, abs=0.01)
    assert float(lines["marked tokens", "chosen"]["response_auc"]) > 0.9
    assert float(lines["text: whole row", "chosen"]["response_auc"]) > 0.9
    assert float(lines["shuffled labels", "chosen"]["token_auc"]) < 0.65
    probe = tmp_path / "layer-2.probe"
    probeline.show(sorted(tmp_path.glob("*.probe")), store.select(store.rows[:2]), tmp_path / "pages")
    assert (tmp_path / "pages" / "index.html").exists()
    monitor = probeline.Monitor(AutoModelForCausalLM.from_pretrained(tiny_model), probe, shadow=True)
    assert monitor.watches[0].reads_response and len(monitor.generate("the boat", max_new_tokens=3)[0].tokens) == 3
    with pytest.raises(ProbelineError, match="another sweep"):
        probeline.layers(store, tmp_path, layers=[2])
    again = probeline.layers(store, tmp_path, no_controls=True)
    assert (tmp_path / "summary.txt").read_text() == f"{again}\n"
    with pytest.raises(ProbelineError, match="no line for 'all tokens'"):
        again.line("all tokens")


@pytest.mark.parametrize("name", ["summary.txt", "layers.csv", "layer-2.probe"])
def test_only_a_sweeps_own_files_are_replaced(store, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ProbelineError, match=f"{name}.*would be lost"):
        probeline.layers(store, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_marks_that_cannot_train(store, tiny_model):
    one_class = store.select([row if row.label else replace(row, marks=()) for row in store.rows], [0])
    with pytest.raises(ProbelineError, match=r"label 0 has marks.*--fill-unmarked"):
        probeline.layers(one_class)
    assert "24 rows have no marks" in probeline.layers(one_class, fill_unmarked=True, no_controls=True).notes[0]
    with pytest.raises(ProbelineError, match="--scope all"):
        probeline.layers(store.select(probeline.mark(store, regex="the", scope="all").rows))
    with pytest.raises(ProbelineError, match="at least 3 groups"):
        probeline.layers(store.select(store.rows[:4]))


def test_received_attention_equals_the_models_own(store, tiny_model):
    ids = store.tokens(0)[:, ID]
    model = AutoModelForCausalLM.from_pretrained(tiny_model, attn_implementation="eager")
    with torch.no_grad():
        weights = model(torch.tensor(ids).long()[None], output_attentions=True).attentions[2][0].mean(0).numpy()
    wanted = [weights[j + 1 :, j].sum() / sum(1 / (i + 1) for i in range(j + 1, len(ids))) for j in range(len(ids) - 1)]
    block, received = attention_reader(replace(store.source, dtype="float32"), 2, torch.device("cpu"))
    assert block == 3
    np.testing.assert_allclose(received(ids), [*wanted, np.nan], rtol=1e-4)


def test_intervals_cover_the_truth_although_tokens_move_together():
    rng, labels, row, hits = np.random.default_rng(0), np.arange(40) % 2, np.arange(800) // 20, []
    # Classes lie one standard deviation either side of 0.
    truth = {"accuracy": 0.8413, "f1": 0.8413, "auc": 0.9214}
    for _ in range(300):
        logits = (2 * labels - 1 + 0.8 * rng.normal(size=40))[row] + 0.6 * rng.normal(size=800)
        found = token_and_response_scores(logits, row, labels, np.arange(40))["token"].estimates()
        hits.append([found[name].low <= value <= found[name].high for name, value in truth.items()])
    assert np.mean(hits, axis=0).min() >= 0.9


def test_the_example_has_60_pairs_and_every_sentence_is_placed():
    marked = probeline.mark(EXAMPLE / "rows.jsonl", sentences=EXAMPLE / "sentences.json")
    assert marked.placed == {"exact": 120} and not marked.unmarked
    assert len({(row.group, row.label) for row in marked.rows}) == 120 == 2 * len({row.group for row in marked.rows})
