"""Several label columns: one extraction, one split, and each probe measured against its own labels."""

import json
import random

import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline.data import read_rows
from probeline.data.concepts import labelled_by
from probeline.data.splits import shared_splits
from tests.tiny import concept_rows

QUICK = {"arch": "linear", "seeds": 1}
ROWS = concept_rows()


@pytest.fixture(scope="module")
def probes(tiny_model):
    return probeline.train(ROWS, model=tiny_model, label_column=["zebra", "moon"], seeds=2)


def test_each_probe_is_measured_on_its_own_labels_and_on_unseen_rows(probes, tmp_path):
    result = probeline.evaluate(list(probes.values()), ROWS, report=tmp_path / "report.html")
    assert list(result.concepts) == [probe.name for probe in probes.values()] == ["zebra", "moon"]
    tested = {name: {row.id: row.label for row in each.ground_truth.rows} for name, each in result.concepts.items()}
    for name, each in result.concepts.items():
        assert [probe.name for probe in each.probes] == [name] and each.chosen.auroc > 0.9 and each.best_of_k is None
        assert tested[name] == {r["id"]: r[name] for r in ROWS if r["id"] in tested["zebra"] and r[name] is not None}
        alone = probeline.evaluate(probes[name], ROWS)
        assert [row.id for row in alone.ground_truth.rows] == list(tested[name])
        training = probes[name].record.training
        known = sum(row[name] is not None for row in ROWS)
        assert training["train_rows"] + training["validation_rows"] + len(tested[name]) == known
    assert "lowest validation error" not in str(result) and "chosen" not in result.to_dict()
    page = (tmp_path / "report.html").read_text()
    assert page.count("<html") == 1 and page.count("has a weighted error") == 2


def test_the_command_extracts_once_and_writes_a_file_for_each(run, model_tokens, tiny_model, tmp_path):
    rows = [{"a/../b" if key == "moon" else key: value for key, value in r.items()} for r in concept_rows(60, seed=7)]
    (tmp_path / "two.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    code, out, _ = run("train two.jsonl --model MODEL --label-column 'Zebra, a/../b' --arch linear --seeds 1 -o all")
    assert code == 0 and [line.split(":")[0] for line in out.splitlines()] == ["all/Zebra.probe", "all/a-..-b.probe"]
    assert len(model_tokens) == len(set(model_tokens)) == 48
    assert Probe.load("all/a-..-b.probe").name == "a/../b"
    figures = json.loads(run("evaluate all/Zebra.probe all/a-..-b.probe two.jsonl --json")[1])
    assert [(each["name"], each["concept"]) for each in figures["probes"]] == [("Zebra",) * 2, ("a/../b",) * 2]
    assert run("calibrate all/a-..-b.probe two.jsonl -o new.probe")[0] == 0
    code, _, error = run("train two.jsonl --model MODEL --label-column zebra,a/../b -o new.probe")
    assert code == 2 and "new.probe is a file" in error


@pytest.mark.parametrize("flags", [{}, {"label_column": "zebra,moon"}])
def test_a_store_gives_the_same_probes(flags, probes, tiny_model, tmp_path):
    probeline.extract(ROWS, tmp_path, model=tiny_model, **flags)
    stored = probeline.train(tmp_path, label_column=["zebra", "moon"], seeds=2)
    for name, probe in stored.items():
        assert probe.seen.tolist() == probes[name].seen.tolist()
    assert [each.auroc > 0.9 for each in probeline.evaluate(stored, tmp_path).probes] == [True, True]
    assert probeline.train(tmp_path, label_column="zebra", **QUICK).name == "zebra"


def test_positive_cannot_reread_the_labels_of_a_store(probes, tiny_store):
    with pytest.raises(ProbelineError, match="Leave out --positive"):
        probeline.evaluate(probes["zebra"], tiny_store, positive="0")


def test_a_name_may_hold_a_comma_and_the_positive_value_is_kept(tiny_model):
    rows = [row | {"zebra, moon": "seen" if row["zebra"] else "absent", "label": 1 - row["zebra"]} for row in ROWS]
    probe = probeline.train(rows, model=tiny_model, label_column="zebra, moon", positive="seen", seeds=2)
    assert probe.name == "zebra, moon"
    assert probeline.evaluate(probe, rows).chosen.auroc > 0.9
    assert probeline.evaluate(probe, rows, label_column="label").chosen.auroc < 0.1


def test_a_label_column_is_never_read_as_text_or_as_another_field(tiny_model, tmp_path):
    plain = [{"prompt": row["text"]} for row in ROWS]
    words = {0: "no", 1: "yes", None: ""}
    rows = [
        text | {"response": words[row["zebra"]], "group": words[row["moon"]]}
        for text, row in zip(plain, ROWS, strict=True)
    ]
    probes = probeline.train(rows, model=tiny_model, label_column=["response", "group"], **QUICK)
    evaluated = probeline.evaluate(probes, rows).concepts["group"].ground_truth.rows
    stored = probeline.extract(rows, tmp_path, model=tiny_model, label_column="response,group").rows
    assert {(len(row.messages), row.group) for row in [*evaluated, *stored]} == {(1, None)}


@pytest.mark.parametrize("seed", range(10))
def test_rare_concepts_get_both_classes_in_train_and_validation(seed):
    rng, names = random.Random(seed), "abcde"
    table = [{"text": f"{seed} {at}"} | {name: rng.choice([0, 0, None]) for name in names} for at in range(40)]
    for name in names:
        for row in rng.sample(table, 2 + (name == "e")) if name > "b" else table[:9]:
            row[name] = 1
    rows = read_rows(table, labels="optional")
    concepts, split_of = shared_splits({name: labelled_by(rows, name, None) for name in names}), {}
    for name, own in concepts.items():
        assert [row.label for row in own] == [row[name] for row in table if row[name] is not None]
        assert {(row.split, row.label) for row in own} >= {(s, y) for s in ("train", "validation") for y in (0, 1)}
        assert all(split_of.setdefault(row.id, row.split) == row.split for row in own)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "zebra,mon"}, "no column 'mon'.*'moon'"),
        ({"label_column": ["zebra", "Zebra"]}, "each column once"),
        ({"label_column": []}, "each column once"),
        ({"label_column": "zebra,none"}, "Column 'none': The data has only one class"),
        ({"label_column": "zebra,many"}, "Column 'many': The labels have 160 values"),
        ({"label_column": "zebra,moon", "name": "both"}, "Leave out --name"),
    ],
)
def test_bad_columns_are_refused_before_a_model_is_needed(options, message):
    with pytest.raises(ProbelineError, match=message):
        probeline.train([row | {"none": 0, "many": row["id"]} for row in ROWS], **options)


def test_stress_finds_the_probes_own_column_and_writes_it_as_the_label(probes, tmp_path):
    result = probeline.stress(probes["moon"], ROWS, shifts=["typos"], rows=4, augmented=tmp_path / "more.jsonl")
    known = {row["id"]: row["moon"] for row in ROWS if row["moon"] is not None}
    assert all(each.row.label == known[each.row.extra["origin"]] for each in result.original.outcomes)
    written = read_rows(tmp_path / "more.jsonl")[: len(known)]
    assert {row.id: row.label for row in written} == known and set(written[0].extra) == {"zebra"}
