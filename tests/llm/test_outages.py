"""No verb measures an endpoint's outage. The outages come from a scripted server."""

import shutil
import threading
from dataclasses import replace

import pytest

import probeline
from probeline import ProbelineError
from tests.llm.scripted import completion, scripted, zebra
from tests.tiny import toy_rows

OUTAGES = {
    "402": (402, b"Payment required", {}),
    "503": (503, b"Loading model", {}),
    "500": (500, b"", {}),
    "400 for a key": (400, b"API key not valid", {}),
    "400 in other words": (400, b"Jeton inconnu", {}),
    "a proxy's page": b"<html>Back soon</html>",
}
WRITER, REWRITER, JUDGE = "# Current Program", "<text>", "<conversation>"


def failing(word, outage=OUTAGES["503"]):
    """Prompts that hold `word` meet the outage."""
    return scripted(lambda prompt: outage if word in prompt else zebra(prompt) if JUDGE in prompt else "a moon")


def llm(server):
    return {"llm": "m", "endpoint": server.url, "retries": 0, "concept": "zebras"}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.mark.parametrize("outage", OUTAGES)
def test_tune_stops_and_keeps_nothing_of_the_outage(outage, tmp_path, cache):
    with failing(JUDGE, OUTAGES[outage]) as server, pytest.raises(ProbelineError):
        probeline.tune(toy_rows(), tmp_path, rows=1, trials=1, **llm(server))
    assert server.asked and not [*tmp_path.glob("trials/*"), *cache.glob("llm/*/*")]
    with failing(WRITER, OUTAGES[outage]) as server, pytest.raises(ProbelineError):
        probeline.tune(toy_rows(), tmp_path, rows=1, trials=1, **llm(server))
    assert [path.name for path in tmp_path.glob("trials/*")] == ["00000.json"]


def test_a_time_out_stops_tune(tmp_path):
    done = threading.Event()
    with scripted(lambda _: done.wait(30) and "no") as server:
        try:
            with pytest.raises(ProbelineError, match="--timeout"):
                probeline.tune(toy_rows(), tmp_path, rows=1, trials=0, timeout=0.1, **llm(server))
        finally:
            done.set()


def test_an_outage_in_a_later_piece_of_a_row_stops_tune(tmp_path):
    rows = [row | {"text": f"{row['text']} {'pad ' * 40} finish"} for row in toy_rows()]
    with (
        scripted(lambda prompt: (429, b"", {}) if "finish" in prompt else "Hard to say.") as server,
        pytest.raises(ProbelineError, match="rate limited"),
    ):
        probeline.tune(rows, tmp_path, rows=1, trials=0, piece=100, **llm(server))


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
def test_search_records_no_trial_for_an_outage(tiny_store, tmp_path):
    with failing(WRITER) as server, pytest.raises(ProbelineError, match="503"):
        options = {"llm": "m", "endpoint": server.url, "retries": 0, "workers": 1, "seeds": 1, "long_tokens": 32}
        probeline.search(tiny_store, tmp_path, trials=1, **options)
    assert len(list(tmp_path.glob("trials/*"))) == 2


@pytest.mark.parametrize("role", ["rewriter", "rater", "responder"])
def test_stress_stops(role, tiny_probe):
    def answer(prompt):
        asked = "rater" if JUDGE in prompt else "rewriter" if REWRITER in prompt else "responder"
        return OUTAGES["503"] if asked == role else "yes" if asked == "rater" else "a moon"

    with scripted(answer) as server, pytest.raises(ProbelineError, match=f"{role} failed: error: 503"):
        probeline.stress(tiny_probe, toy_rows(), shifts=["original"], rows=4, tries=1, responder="r", **llm(server))


@pytest.mark.parametrize("outage", ["402", "503"])
def test_stress_stops_when_the_cascades_judge_is_down(outage, tiny_probe):
    from probeline.probe.record import Policy

    probe = probeline.Probe.load(tiny_probe)
    defers_all = replace(probe, record=replace(probe.record, policy=Policy(None, None)))
    with failing(JUDGE, OUTAGES[outage]) as server, pytest.raises(ProbelineError, match=outage):
        probeline.stress(defers_all, toy_rows(), shifts=["original"], rows=2, tries=0, **llm(server))


@pytest.mark.parametrize("verb", ["evaluate", "cascade"])
def test_a_judge_that_is_down_is_not_measured(verb, tiny_probe):
    with failing(JUDGE) as server, pytest.raises(ProbelineError, match="503"):
        getattr(probeline, verb)(tiny_probe, toy_rows(), **llm(server))


def test_judge_and_mark_stop_only_once_most_rows_meet_the_outage(tmp_path):
    def rows(*texts):
        return [{"text": text, "label": at % 2} for at, text in enumerate(texts)]

    few, most = rows("boat", "hill", "moon"), rows("boat", "boat two", "moon")
    with scripted(lambda prompt: OUTAGES["503"] if "boat" in prompt else '{"sentences": [], "answer": 0}') as server:
        assert len(probeline.mark(few, **llm(server)).failed) == 1
        assert [each.judge for each in probeline.judge(few, report=tmp_path / "a.html", **llm(server))] == [None, 0, 0]
        with pytest.raises(ProbelineError, match="503"):
            probeline.mark(most, **llm(server))
        with pytest.raises(ProbelineError, match="503"):
            probeline.judge(most, report=tmp_path / "b.html", **llm(server))


@pytest.mark.parametrize("reply", [(400, b"content_filter", {}), completion("")])
def test_a_refusal_or_an_empty_reply_is_a_result(reply, tmp_path):
    with failing(JUDGE, reply) as server:
        assert probeline.tune(toy_rows(), tmp_path, rows=1, trials=0, **llm(server)).best.rates["no verdict"] == 1
