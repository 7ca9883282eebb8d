"""Every page's Python runs. A new page is run here, unless `OWN_TESTS` names the test that sets it up."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

import probeline
from probeline.architectures import ARCHITECTURES
from tests.docs import LLM, PAGES, ROOT, SERVER, python_of, run_page
from tests.llm.scripted import scripted, zebra
from tests.serving.running import running
from tests.tiny import SMOL, toy_rows

OWN_TESTS = {
    "docs/api.md": "tests/test_docs.py",
    "docs/architectures.md": "tests/test_docs.py",
    "docs/cascade.md": "tests/cli/test_judging.py",
    "docs/sharing.md": "tests/probe/test_sharing.py",
    "docs/stress.md": "tests/test_docs.py",
    "docs/transcripts.md": "tests/test_docs.py",
    "docs/vllm.md": "tests/serving/vllm/test_engine.py",
}


@pytest.fixture
def run(tiny_model, tiny_store, tiny_probe, tmp_path, monkeypatch):
    """Runs a page among rows.jsonl, a store and the probes that it names, with the servers that it names."""

    def run(page):
        code, replaced = python_of(page), {SMOL: tiny_model}
        for name in re.findall(r'"([\w-]+\.probe)"', code):
            if f'save("{name}")' not in code:
                shutil.copy(tiny_probe, name)
        with ExitStack() as stack:
            if LLM in code:
                replaced[LLM] = stack.enter_context(scripted(zebra)).url
            if SERVER in code:
                replaced[SERVER] = stack.enter_context(running(tiny_probe, keys={})).url
            return run_page(page, replaced)

    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows()))
    shutil.copytree(tiny_store, "store")
    yield run
    ARCHITECTURES.pop("gated-rolling", None)


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page) and page not in OWN_TESTS])
def test_a_page_runs(run, page):
    run(page)


@pytest.mark.parametrize(("page", "test"), OWN_TESTS.items())
def test_a_page_that_is_not_run_here_has_its_own_test(page, test):
    assert python_of(page)
    assert re.search(rf'\brun(_page)?\("{re.escape(page)}"', (ROOT / test).read_text("utf-8"))


def test_a_broken_example_fails_however_it_is_fenced(tmp_path):
    page = tmp_path / "page.md"
    for fenced in ("```python\n1 / 0\n```", "- item\n\n  ``` py title=x\n  1 / 0\n  ```"):
        page.write_text(f"```sh\nls\n```\n\n{fenced}\n")
        with pytest.raises(ZeroDivisionError):
            run_page(page)


def test_the_api_page(run):
    names = run("docs/api.md")
    assert names["logit"] == pytest.approx(names["trace"].running[-1], abs=1e-4)


def test_the_transcripts_page(run):
    assert run("docs/transcripts.md")["row"].messages[3].call_id == "t1"


def test_the_stress_page(run):
    assert list(run("docs/stress.md")["result"].sets) == ["original", "typos", "whispered", "letter"]


def test_an_architecture_of_your_own(run):
    names = run("docs/architectures.md")
    probe, x = probeline.Probe.load("gated.probe"), names["activations"].astype("float32")
    scores, stream = probeline.score(probe, x), probe.stream()
    assert sum(each.flagged == label for each, label in zip(scores, names["labels"], strict=True)) >= 90
    assert [stream.push(token) for token in x[0]][-1] == pytest.approx(scores[0].logit, abs=1e-4)
    del ARCHITECTURES["gated-rolling"]
    with pytest.raises(probeline.ProbelineError, match="import the module"):
        probeline.Probe.load("gated.probe")
