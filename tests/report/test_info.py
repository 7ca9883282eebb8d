import json
from pathlib import Path

import probeline
from probeline import Probe, Store

FORMAT_1 = Path(__file__).parents[1] / "formats" / "version-1"


def test_a_probe(run, tiny_probe):
    probe, facts = Probe.load(tiny_probe), json.loads(run("info PROBE --json")[1])
    assert [facts[key] for key in ("name", "hash", "threshold", "layers")] == [
        "zebra",
        probe.hash,
        probe.threshold,
        [2],
    ]
    assert facts == probeline.info(probe).to_dict()
    assert run("info PROBE")[1].split()[:4] == ["name", "zebra", "hash", probe.hash]


def test_a_store(run, tiny_store):
    facts = json.loads(run("info STORE --json")[1])
    assert (facts["rows"], facts["width"], facts["labels"]) == (200, 32, {"0": 100, "1": 100})
    assert facts["tokens"] == Store.open(tiny_store).lengths.sum()
    assert "test (40), train (120), validation (40)" in run("info STORE")[1]


def test_format_1_and_an_architecture_whose_code_is_absent():
    assert probeline.info(FORMAT_1 / "float32").version == 1
    found = probeline.info(FORMAT_1 / "token-vote.probe")
    assert (found.name, found.record.version) == ("token-vote", 1)


def test_other_files_are_refused(run):
    assert [run(f"info {name}")[0] for name in ("rows.jsonl", "absent", ".")] == [2, 2, 2]
