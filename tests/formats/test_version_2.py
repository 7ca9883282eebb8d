"""Files of format version 2, from a tiny random model. If a test here fails, mend the code and never the files."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import probeline
from probeline import Probe, ProbelineError, Store
from probeline.activations.store.manifest import Manifest
from probeline.activations.tokens import MESSAGE, ROLE
from probeline.data import Mark, Message, ToolCall
from tests.tiny import toy_rows

FOLDER = Path(__file__).parent / "version-2"
CALL = {"id": "c1", "type": "function", "function": {"name": "sail", "arguments": '{"to": "hill"}'}}
AGENT = [
    {"role": "user", "content": "the boat"},
    {"role": "assistant", "content": "moon", "reasoning_content": "green", "tool_calls": [CALL]},
    {"role": "tool", "content": "zebra", "tool_call_id": "c1"},
]


def test_the_same_scores():
    probe, wanted = Probe.load(FOLDER / "rolling.probe"), json.loads((FOLDER / "scores.json").read_bytes())
    assert (probe.record.version, probe.threshold) == (2, pytest.approx(wanted["threshold"]))
    scores = probeline.score(probe, FOLDER / "store", device="cpu")
    assert [each.logit for each in scores] == pytest.approx(wanted["logits"], abs=1e-4)


def test_the_same_rows_and_roles():
    store = Store.open(FOLDER / "store")
    _, agent, sampled = store.rows
    assert agent.messages[0].tools == '[{"name": "sail"}]' and agent.marks == (Mark(3, 6, 11),)
    assert agent.messages[2:] == (
        Message("assistant", "", "the moon", (ToolCall("sail", '{"to": "hill"}', "c1"),)),
        Message("tool", "green", name="sail", call_id="c1"),
    )
    assert {tuple(line) for line in store.tokens(1)[:, [MESSAGE, ROLE]].tolist()} == {(1, 1), (2, 5), (2, 2), (3, 3)}
    assert store.tokens(2)[-4:, 0].tolist() == list(sampled.messages[1].sampled_ids)


def test_a_plain_probe_reads_a_native_store_only_where_the_renderings_agree(tiny_model, tiny_store, tmp_path):
    probe = probeline.train(toy_rows(40), model=tiny_model, rendering="plain", arch="linear")
    assert len(probeline.score(probe, tiny_store)) == 200
    with pytest.raises(ProbelineError, match="--rendering plain"):
        probeline.score(probe, probeline.extract([AGENT], tmp_path / "native", model=tiny_model))
    plain = probeline.extract([AGENT], tmp_path / "plain", model=tiny_model, rendering="plain")
    flat = [plain.rows[0].flattened()]
    logits = [probeline.score(probe, data)[0].logit for data in (plain, [AGENT], flat)]
    assert logits == pytest.approx([logits[0]] * 3, abs=1e-5)


def test_a_store_of_format_1_gains_rows_from_its_own_file(tiny_model, tmp_path):
    rows = probeline.data.read_rows([{"messages": AGENT, "label": 1}, {"text": "the moon", "label": 0}])
    old = probeline.extract([rows[0].flattened()], tmp_path, model=tiny_model, rendering="plain")
    source = replace(old.source, weights_content=None, template_content=None)
    replace(Manifest.read(tmp_path), source=source, version=1).write(tmp_path)
    grown = probeline.extract(rows, tmp_path, model=tiny_model)
    assert [row.key for row in grown.rows] == [old.rows[0].key, rows[1].key]
    assert Store.open(tmp_path).source.rendering == "plain"
