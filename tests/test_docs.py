import json
import re
from pathlib import Path

import pytest

import probeline
from probeline.architectures import ARCHITECTURES
from tests.tiny import SMOL, toy_rows


@pytest.fixture
def run_page(tiny_model, tmp_path, monkeypatch):
    """Runs a page's Python, with the tiny model in place of the real one, and gives its variables."""

    def run(page):
        text, names = (Path(__file__).parents[1] / "docs" / page).read_text(), {}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)).replace(SMOL, tiny_model), names)
        return names

    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows(40)))
    yield run
    ARCHITECTURES.pop("gated-rolling", None)


def test_the_api_page(run_page):
    names = run_page("api.md")
    assert names["logit"] == pytest.approx(names["trace"].running[-1], abs=1e-4)


def test_the_transcripts_page(run_page):
    assert run_page("transcripts.md")["row"].messages[3].call_id == "t1"


def test_an_architecture_of_your_own(run_page):
    names = run_page("architectures.md")
    probe, x = probeline.Probe.load("gated.probe"), names["activations"].astype("float32")
    scores, stream = probeline.score(probe, x), probe.stream()
    assert sum(each.flagged == label for each, label in zip(scores, names["labels"], strict=True)) >= 90
    assert [stream.push(token) for token in x[0]][-1] == pytest.approx(scores[0].logit, abs=1e-4)
    del ARCHITECTURES["gated-rolling"]
    with pytest.raises(probeline.ProbelineError, match="import the module"):
        probeline.Probe.load("gated.probe")
