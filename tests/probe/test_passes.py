"""Several probes give what each gives alone, and the model runs once."""

import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest

import probeline
from probeline import ProbelineError
from probeline.probe.record import Policy
from tests.llm.scripted import scripted, zebra
from tests.tiny import agent_rows, make_model, toy_rows

KINDS = {
    "deep": {"layers": 3},
    "tool": {"layers": 1, "roles": "tool", "arch": "ema"},
    "both": {"layers": [1, 2], "roles": "user,tool", "arch": "multimax"},
    "user": {"layers": 2, "roles": "user", "arch": "linear"},
}
LONG = {
    "id": "long",
    "label": 1,
    "messages": [{"role": role, "content": "the zebra " * 300} for role in ("user", "tool")],
}


@pytest.fixture(scope="module")
def probes(tiny_model):
    return {
        name: probeline.train(agent_rows(), model=tiny_model, name=name, seeds=2, **own) for name, own in KINDS.items()
    }


@pytest.fixture(scope="module")
def format_1(tiny_model):
    """A probe whose record is as the first release wrote it."""
    probe = probeline.train(agent_rows(), model=tiny_model, rendering="plain", arch="linear", seeds=1, layers=1)
    source = replace(probe.record.source, weights_content=None, template_content=None)
    return replace(probe, record=replace(probe.record, source=source, version=1))


def assert_as_alone(probes, data, together):
    for name, probe in probes.items():
        alone = probeline.score(probe, data, dtype="float32")
        assert [each.probes[name].logit for each in together] == pytest.approx([each.logit for each in alone], abs=1e-3)
    assert [each.flagged for each in together] == [
        any(own.flagged for own in each.probes.values()) for each in together
    ]


@pytest.mark.parametrize("verb", ["score", "evaluate", "show"])
def test_four_probes_run_the_tokens_of_one(verb, probes, model_tokens, tmp_path, monkeypatch):
    rows, counts = [*agent_rows(30, seed=1), LONG], []
    for given in (probes["deep"], probes):
        monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path / str(len(counts))))
        getattr(probeline, verb)(given, rows)
        counts.append(sum(map(len, model_tokens)))
        model_tokens.clear()
    assert counts[0] == counts[1] > 1200


def test_together_as_alone_from_rows_and_from_a_store(probes, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("probeline.probe.scorer.SHARED_VALUES", 5000)
    rows = [*agent_rows(20, seed=2), LONG]
    for chosen in (probes, {name: probes[name] for name in ("tool", "user")}):
        assert_as_alone(chosen, rows, probeline.score(chosen, rows, dtype="float32"))
    store = probeline.extract(rows, tmp_path, model=tiny_model, layers=[1, 2, 3], dtype="float32")
    assert_as_alone(probes, rows, probeline.score(probes, store))
    together = probeline.evaluate(probes, store)
    for probe, result in zip(probes.values(), together.probes, strict=True):
        alone = probeline.evaluate(probe, rows, dtype="float32").chosen.scores
        assert result.scores.logits == pytest.approx(alone.logits, abs=1e-3)
        assert result.scores.tokens.tolist() == alone.tokens.tolist()


def test_format_1_shares_the_pass_but_for_rows_with_tools(probes, format_1, model_tokens):
    mixed, rows = {"old": format_1, "deep": probes["deep"]}, agent_rows(12, seed=3)
    together = probeline.score(mixed, rows, dtype="float32")
    assert len(model_tokens) == 12 + 8
    assert_as_alone(mixed, rows, together)
    measured = probeline.evaluate(mixed, rows, dtype="float32").probes[0].scores.logits
    assert measured == pytest.approx([each.probes["old"].logit for each in together], abs=1e-3)
    for page, scores in zip(
        map(probeline.show(mixed, rows, dtype="float32").__getitem__, [r["id"] for r in rows]), together, strict=True
    ):
        shown = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page.html)[1])
        old = shown["scores"][0]
        assert old["logit"] == pytest.approx(scores.probes["old"].logit, abs=1e-3)
        cells = [
            text
            for block in shown["blocks"]
            for text, n in zip(block["texts"], block["counts"], strict=True)
            for _ in range(n)
        ]
        local = np.frombuffer(base64.b64decode(old["local"]), "<f4")
        assert all(np.isfinite(value) for text, value in zip(cells, local, strict=True) if text.strip() == "zebra")


def test_probes_of_two_models(probes, tmp_path):
    other = probeline.train(toy_rows(40), model=make_model(tmp_path, seed=1), arch="linear", seeds=1)
    mixed, rows = {"other": other, "deep": probes["deep"]}, toy_rows(6, seed=5)
    assert_as_alone(mixed, rows, probeline.score(mixed, rows, dtype="float32"))
    with pytest.raises(ProbelineError, match="differ in their model"):
        probeline.show(mixed, rows)


def test_each_has_its_own_threshold_and_cascade(probes):
    deep = probes["deep"]
    asking = replace(deep, record=replace(deep.record, policy=Policy(None, None)))
    given = {"never": probeline.calibrate(deep, threshold=1e6), "asking": asking}
    with scripted(zebra) as server:
        scores = probeline.score(given, ["a zebra", "a boat"], llm="m", endpoint=server.url, concept="stripes")
    assert [each.flagged for each in scores] == [True, False]
    assert [(own.flagged, getattr(own, "decided_by", None)) for own in scores[0].probes.values()] == [
        (False, None),
        (True, "judge"),
    ]


def test_the_lines_of_the_command(probes, run):
    probes["deep"].save("first")
    probes["user"].save("second")
    lines = list(map(json.loads, run("score first second rows.jsonl")[1].splitlines()))
    assert len(lines) == 60 and list(lines[0]) == ["id", "flagged", "probes"]
    assert [(name, *own) for name, own in lines[0]["probes"].items()] == [
        (name, "logit", "probability", "flagged") for name in ("deep", "user")
    ]
    assert list(json.loads(run("score first second --text zebra")[1])["probes"]) == ["deep", "user"]
    assert "no probe file at third.probe" in run("score first third.probe rows.jsonl")[2]
