import shutil
from dataclasses import replace
from pathlib import Path

import probeline
from probeline import Probe
from probeline.probe.loading import named_probes
from tests.tiny import toy_rows

FORMAT_1 = Path(__file__).parents[1] / "formats" / "version-1" / "ema.probe"


def names(probes):
    return [name for name, _ in named_probes(probes)]


def test_a_name_is_given_or_the_label_column_or_the_first_stem(tiny_model, tmp_path):
    rows = [{"text": row["text"], "label": row["label"], "zoo": row["label"]} for row in toy_rows(40)]
    cases = {"first": {}, "zoo": {"label_column": "zoo"}, "mine": {"label_column": "zoo", "name": "mine"}}
    for name, options in cases.items():
        probeline.train(rows, model=tiny_model, arch="linear", seeds=1, **options).save(tmp_path / "first.probe")
        moved = (tmp_path / "first.probe").rename(tmp_path / "moved.probe")
        assert Probe.load(moved).name == name
        assert names([moved, FORMAT_1]) == [name, "ema"]
        assert names(moved) == [name if options else "moved"]


def test_clashing_names_become_stems_and_then_numbers(tiny_probe, tmp_path):
    copy, stem = shutil.copy(tiny_probe, tmp_path / "copy.probe"), tiny_probe.stem
    assert names([tiny_probe, copy, FORMAT_1]) == [stem, "copy", "ema"]
    assert names([copy, copy]) == ["copy (1)", "copy (2)"]
    assert names({"b": copy, "a": copy}) == ["b", "a"]


def test_the_hash_follows_the_threshold_and_not_the_name(tmp_path):
    probe = Probe.load(FORMAT_1)
    probe.save(tmp_path / "other.probe")
    probeline.share(probe, tmp_path / "shared")
    assert (
        Probe.load(tmp_path / "other.probe").hash
        == Probe.load(tmp_path / "shared").hash
        == probe.hash
        == "8f3c08abd6c9"
    )
    assert replace(probe, record=replace(probe.record, threshold=9.0)).hash != probe.hash
    assert Probe.load(FORMAT_1.with_name("linear.probe")).hash != probe.hash
