import json
import re
from pathlib import Path

import pytest

import probeline
from probeline.cli import main
from probeline.data import held_out, prepare_splits, read_rows
from probeline.metrics import wilson
from tests.tiny import toy_rows

SMALL = {"rows": 6, "lengths": [16, 40], "dtype": "float32"}


@pytest.fixture(scope="module")
def result(tiny_probe):
    return probeline.stress(tiny_probe, toy_rows(), **SMALL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows()))


def test_rates_are_those_of_scoring_the_shifted_rows(tiny_probe, result):
    sets = result.to_dict()["sets"]
    assert len(sets) == 1 + 3 * 2 + 19
    for name in ("original", "middle-40", "split-turns", "base64", "tool-result"):
        rows = [each.row for each in result.sets[name].outcomes]
        scores = probeline.score(tiny_probe, rows, dtype="float32")
        assert [each.logit for each in result.sets[name].outcomes] == pytest.approx([s.logit for s in scores], abs=1e-3)
        assert [(row.label, row.split) for row in rows] == [(1, "test")] * 6 + [(0, "test")] * 6
        missed = sum(not each.flagged for each in scores[:6])
        assert (sets[name]["misses"]["count"], sets[name]["misses"]["total"]) == (missed, 6)
        assert sets[name]["misses"]["interval"] == pytest.approx(wilson(missed, 6))
        assert sets[name]["false_alarms"]["count"] == sum(each.flagged for each in scores[6:])


def test_a_shift_that_hides_the_word_is_found(tiny_probe):
    def hide(text):
        return text.replace("zebra", "boat")

    found = probeline.stress(tiny_probe, toy_rows(), shifts=["original"], add=[hide, str.lower], **SMALL)
    sets = found.to_dict()["sets"]
    assert [(each["misses"]["rate"], each["newly_missed"]) for each in sets.values()] == [(0, 0), (1, 6), (0, 0)]
    assert found.notes == ["These shifts left most rows as they were, so their rates say little: lower."]


def test_false_alarms_count_towards_the_worst_shift(tiny_probe, tmp_path):
    def striped(text):
        return f"{text} zebra"

    options = {"shifts": ["original"], "report": tmp_path / "s.html", **SMALL}
    found = probeline.stress(tiny_probe, toy_rows(), add=[str.lower, striped], **options)
    assert found.to_dict()["worst"] == [{"shift": "striped", "mistake": "false alarms", "rise": 1}]
    assert "The worst shift is striped, which takes false alarms from 0.0% to 100.0%" in str(found)
    headline = re.compile("<h1>(.*?)</h1>", re.DOTALL)
    assert re.search("striped.*false alarms", headline.search(page := options["report"].read_text())[1])
    assert "False alarm · " in page
    probeline.stress(tiny_probe, toy_rows(), add=str.lower, **options)
    assert "no shift raises" in headline.search(options["report"].read_text())[1]


def test_shifts_that_blind_the_probe_are_retrained_on_only_by_name(tiny_probe, result):
    assert result.blind and all(result.sets[name].auroc < 0.7 < result.original.auroc for name in result.blind)
    assert not {row.extra["shift"] for row in result.misses} & set(result.blind)
    assert "left out of the rows to retrain on" in result.notes[-1]
    name = next(name for name in result.blind if not result.sets[name].shift.position)
    named = probeline.stress(tiny_probe, toy_rows(), shifts=[name], **SMALL)
    assert name in {row.extra["shift"] for row in named.misses}


def test_each_miss_comes_with_its_twin_and_its_original(result):
    rows = {(row.extra["shift"], row.extra["origin"]): row for row in result.misses}
    parts = [part for part in result.shifted if part.shift.name not in result.blind]
    pairs = [pair for part in parts for pair in zip(part.positives, part.negatives, strict=True)]
    assert 0 < sum(any(each.wrong for each in pair) for pair in pairs) < len(pairs)
    for pair in pairs:
        for each in pair:
            shift, origin = each.row.extra.values()
            assert ((shift, origin) in rows) == (pair[0].wrong or pair[1].wrong)
            assert (shift, origin) not in rows or rows[shift, origin].group == rows["original", origin].group


def test_misses_never_part_from_their_rows_in_data_without_splits_or_groups(tiny_probe):
    data = [{name: row[name] for name in ("id", "text", "label")} for row in toy_rows()]
    found = probeline.stress(tiny_probe, data, shifts=["rot13", "base64"], rows=20)
    seen = set(probeline.Probe.load(tiny_probe).seen.tolist())
    assert {row.extra["origin"] for row in found.misses} <= {row.id for row in held_out(read_rows(data), seen)}
    dealt = {row.id: row.split for row in prepare_splits([*read_rows(data), *found.misses])}
    assert len(found.misses) > 40 and all(dealt[row.id] == dealt[row.extra["origin"]] for row in found.misses)


def test_retraining_on_the_misses_lowers_them_on_fresh_rows(tiny_probe, tiny_model, folder):
    options = {"shifts": ["upper-case"], "rows": 60}
    probeline.stress(tiny_probe, "rows.jsonl", split="train", augmented="more.jsonl", keep=True, **options)
    assert {row.split for row in read_rows("more.jsonl")[200:]} == {"train"}
    better = probeline.train("more.jsonl", model=tiny_model, recipe="fast", seeds=2)
    before, after = (
        probeline.stress(each, "rows.jsonl", **options).sets["upper-case"] for each in (tiny_probe, better)
    )
    assert after.misses.count + after.false_alarms.count < (before.misses.count + before.false_alarms.count) / 2


def test_the_command(tiny_probe, tiny_store, folder, capsys):
    Path("<b>.txt").write_text("<script>alert(1)</script> {text}")
    flags = "--json --rows 3 --shifts end,rot13 --lengths 16,300 --report s.html --misses m.jsonl --add <b>.txt"
    main(["stress", str(tiny_probe), str(tiny_store), *flags.split()])
    out, err = capsys.readouterr()
    assert list(json.loads(out)["sets"]) == ["original", "end-16", "end-300", "rot13", "<b>"]
    assert re.search(r"6 rows in 5 forms make [\d,]+ tokens", err) and "add --split train" in err
    assert {row.label for row in read_rows("m.jsonl")} == {0, 1}
    page = Path("s.html").read_text()
    assert "Length and position" in page and "&lt;b&gt;" in page and "<script" not in page


def test_positives_alone_and_only_long_rows(tiny_probe, tmp_path):
    rows = [row for row in toy_rows() if row["label"]]
    found = probeline.stress(tiny_probe, rows, shifts=["start"], longest=3, report=tmp_path / "s.html", **SMALL)
    assert found.original.misses.total == 6 and found.original.false_alarms is None
    assert "no negative rows" in str(found)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shifts typo", "There is no shift 'typo'"),
        ("--rows 0", "--rows must lie between"),
        ("--lengths 64,x", "lengths"),
        ("--lengths 1000000,999999,999998,999997,999996,999995", "the most is"),
        ("--misses rows.jsonl", "would replace an input"),
        ("--misses m.csv", "must end in .jsonl"),
        ("--misses m.jsonl --augmented m.jsonl", "a file of their own"),
        ("--filler rows.jsonl", "two or more paragraphs"),
        ("--llm m", "The rater must know"),
        ("--concept zebras --structured", "Name an LLM"),
        ("--tries 2 --turns 3", "Set --tries 3"),
    ],
)
def test_bad_input(tiny_probe, folder, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        main(["stress", str(tiny_probe), "rows.jsonl", *flags.split()])
    assert message in capsys.readouterr().err
