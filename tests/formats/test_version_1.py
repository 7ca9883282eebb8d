"""Files of format version 1, from a tiny random model. If a test here fails, mend the code and never the files."""

import json
from pathlib import Path

import pytest
import torch

import probeline
from probeline import Probe, Store
from probeline.data import Mark, Message, Row, held_out
from probeline.llm.question import Question
from probeline.probe.record import Policy, Promise

FOLDER = Path(__file__).parent / "version-1"
SCORES = json.loads((FOLDER / "scores.json").read_bytes())


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(
    ("stored", "working", "tolerance"),
    [("float32", torch.float32, 1e-4), ("bfloat16", torch.float32, 0.01), ("bfloat16", torch.bfloat16, 0.01)],
)
def test_the_same_scores(name, stored, working, tolerance, monkeypatch):
    """`working` is what a processor without bfloat16, or with it, computes in."""
    monkeypatch.setattr("probeline.probe.scoring.fast_dtype", lambda _: working)
    probe = Probe.load(FOLDER / f"{name}.probe")
    scores = probeline.score(probe, FOLDER / stored, device="cpu")
    assert [each.logit for each in scores] == pytest.approx(SCORES[name][stored], abs=tolerance)
    assert probe.threshold == pytest.approx(SCORES[name]["threshold"], abs=1e-6)


def test_the_same_rows_and_tokens():
    store = Store.open(FOLDER / "float32")
    assert (store.source.layers, store.lengths.tolist()) == ((1, 3), [15, 8, 19, 96])
    assert store.rows[1] == Row(7, (Message("user", "the green hill"),), 0, "test", "g", "near", "hard_negative")
    assert (store.rows[1].extra, store.rows[2].marks) == ({"note": "café"}, (Mark(2, 2, 7, 0.5),))
    assert store.tokens(1)[:3, 1:].tolist() == [[1, 0, 0, 3], [1, 0, 3, 9], [1, 0, 9, 14]]


def test_a_training_row_is_still_recognised():
    seen = set(Probe.load(FOLDER / "linear.probe").seen.tolist())
    assert [row.id for row in held_out(Store.open(FOLDER / "float32").rows, seen)] == [7, "chat", "long"]


def test_the_same_policy_and_promise():
    policy = Probe.load(FOLDER / "cascade.probe").record.policy
    assert policy == Policy(-1, 2, "threshold", Question("Flag zebras.", 12_000, 1024, False), "a-judge")
    record = Probe.load(FOLDER / "rolling+multimax.probe").record
    assert (record.peak_threshold, record.promise) == (0.75, Promise(0.25, 0.9, 12))
