"""judge, cascade, score and evaluate together, with a real tiny model and a scripted judge."""

import json
import re
import shlex
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import probeline
from probeline import Probe
from probeline._util.progress import log
from probeline.cli import main
from probeline.llm.question import Question
from probeline.probe.record import Policy, Promise
from tests.docs import run_page
from tests.llm.scripted import completion, scripted, shown
from tests.tiny import toy_rows

# The probe knows only zebras, and the judge knows that a moon counts too.
ROWS = [row | {"label": int("zebra" in row["text"] or "moon" in row["text"])} for row in toy_rows(120, seed=7)]


def knowing(prompt):
    return "yes" if "Everything" in prompt or "zebra" in shown(prompt) or "moon" in shown(prompt) else "no"


@pytest.fixture
def server():
    with scripted(knowing) as server:
        yield server


@pytest.fixture
def run(server, tiny_probe, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path / "cache"))
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def run(line, code=0):
        capsys.readouterr()
        try:
            main(shlex.split(line.replace("URL", server.url).replace("PROBE", str(tiny_probe))))
        except SystemExit as stop:
            assert stop.code == code, capsys.readouterr().err
        else:
            assert not code
        return capsys.readouterr()

    return run


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def with_record(path, **changes):
    probe = Probe.load(path)
    return replace(probe, record=replace(probe.record, **changes))


def test_judge_answers_every_row_for_each_prompt_and_model(run, server):
    Path("wide.txt").write_text("Everything is to be flagged.")
    out, err = run(
        "judge rows.jsonl --endpoint URL --llm a --llm b --prompt wide.txt --concept moons --split validation"
    )
    rows, got = [row for row in ROWS if row["split"] == "validation"], lines(out)
    assert [(each["name"], each["id"], each["judge"]) for each in got] == [
        (f"{llm}: {title}", row["id"], int(title == "wide" or row["label"]))
        for llm in "ab"
        for title in ("wide", "moons")
        for row in rows
    ]
    assert {each["model"] for each in server.asked} == {"a", "b"} and "tokens in" in err


def test_the_verbs_stay_callable_beside_their_packages(server):
    import probeline.deferral.scores
    import probeline.llm.judge_set

    assert probeline.judge(["a zebra"], llm="m", endpoint=server.url, concept="zebras", no_cache=True)[0].judge == 1
    assert callable(probeline.cascade)


def test_from_rows_to_a_policy_that_score_and_evaluate_follow(run, server):
    fitted = json.loads(
        run("cascade PROBE rows.jsonl --llm m --endpoint URL --concept moons --table t.jsonl -o c --json").out
    )
    chosen, policy = fitted["chosen"], Probe.load("c").record.policy
    assert chosen["error"] == 0 < fitted["probe_alone"]["error"]
    assert (policy.low, policy.high, policy.llm) == (chosen["low"], chosen["high"], "m")
    assert server.url.encode() not in Path("c").read_bytes()
    assert len(server.asked) == len(lines(Path("t.jsonl").read_text())) == 48

    assert json.loads(run("cascade t.jsonl --probe PROBE --llm m --concept moons -o d --json").out) == fitted
    assert Probe.load("d").record.policy == policy

    server.asked.clear()
    scores = lines(run("score c rows.jsonl --endpoint URL --no-cache").out)
    inside = [policy.settles(each["logit"]) is None for each in scores]
    assert [each["decided_by"] for each in scores] == ["judge" if each else "probe" for each in inside]
    assert 0 < len(server.asked) == sum(inside) < len(ROWS)
    assert all(
        s["flagged"] == row["label"] for s, row in zip(scores, ROWS, strict=True) if row["split"] == "validation"
    )

    alone, together = json.loads(run("evaluate c rows.jsonl --endpoint URL --json").out)["judges"]
    assert (alone["name"], alone["weighted_error"], alone["interval"][1] > 0) == ("m", 0, True)
    assert together["weighted_error"] == pytest.approx(chosen["test"]["error"])
    assert together["deferred"] == pytest.approx(chosen["test"]["deferred"])
    assert "without the saved cascade policy" in " ".join(run("evaluate c rows.jsonl").out.split())


@pytest.mark.parametrize(("no_verdict", "flagged"), [(None, True), ("threshold", False)])
def test_a_judge_that_stalls_refuses_or_babbles_passes_nothing(tiny_probe, no_verdict, flagged):
    done = threading.Event()
    replies = {"boat": completion(None, refusal="Sorry"), "hill": "Bread is nice", "moon": (401, b"", {})}

    def answer(prompt):
        return next((reply for word, reply in replies.items() if word in prompt), None) or (done.wait(30) and "no")

    probe = with_record(tiny_probe, policy=Policy(None, None, question=Question("Zebras?"), llm="m"), threshold=1e9)
    with scripted(answer) as server:
        options = {"endpoint": server.url, "timeout": 1, "retries": 0, "no_verdict": no_verdict, "no_cache": True}
        scores = probeline.score(probe, [*replies, "paper"], **options)
        done.set()
    scores += probeline.score(probe, ["paper"], no_verdict=no_verdict)
    for each, why in zip(scores, ["refused", "unreadable", "401", "timed out", "no judge"], strict=True):
        assert (each.flagged, each.decided_by, why in each.reason) == (flagged, "fallback", True)


def test_a_band_ends_a_promise_and_calibrating_ends_a_band(run, tiny_probe):
    with_record(tiny_probe, promise=Promise(0.1, 0.95, 40)).save("p")
    assert "promised" in run("cascade p rows.jsonl --llm m --endpoint URL --concept moons -o p").out
    banded = Probe.load("p")
    assert banded.record.promise is None and len(banded.seen) == len(Probe.load(tiny_probe).seen) + 24
    assert "Run cascade again" in run("calibrate p rows.jsonl -o q").err
    assert Probe.load("q").record.policy is None


def test_rows_without_splits_never_fit_the_band_on_what_trained_the_probe(tiny_model, server):
    from probeline.data import prepare_splits, read_rows

    old, new = ([{"text": row["text"], "label": row["label"]} for row in toy_rows(40, seed)] for seed in (1, 2))
    probe = probeline.train(old, model=tiny_model, arch="linear", recipe="fast", seeds=1)
    options = {"llm": "m", "endpoint": server.url, "concept": "zebras", "no_cache": True}
    probeline.cascade(probe, old, **options)
    asked = {shown(each["messages"][0]["content"]).splitlines()[2] for each in server.asked}
    assert asked == {row.text for row in prepare_splits(read_rows(old)) if row.split != "train"}
    trained = [row for row in old if row["text"] not in asked]
    assert probeline.cascade(probe, trained + new, **options).rows == {"validation": 40, "test": 0}
    leaky = [row | {"split": "train"} for row in trained] + [row | {"split": "validation"} for row in trained + new]
    assert probeline.cascade(probe, leaky, **options).rows == {"validation": 40, "test": 0}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("judge rows.jsonl --concept moons", "Name an LLM"),
        ("judge rows.jsonl --llm m --endpoint URL", "what to flag"),
        ("judge rows.jsonl --llm a --llm b --llm c --endpoint URL --endpoint URL", "once for each"),
        ("judge rows.jsonl --llm m --endpoint URL --concept x --report rows.jsonl", "replace an input"),
        ("judge rows.jsonl --llm m --endpoint URL --concept x --concurrency 0", "--concurrency"),
        ("cascade rows.jsonl", "not a scores table"),
        ("cascade rows.jsonl -o p", "--probe"),
        ("cascade PROBE rows.jsonl --llm m --endpoint URL --concept x --table rows.jsonl", "replace an input"),
        ("cascade PROBE rows.jsonl --llm m --endpoint URL --concept x --report p -o p", "of their own"),
        ("score PROBE rows.jsonl --llm m --endpoint URL", "no cascade policy"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(run, server, line, message):
    out, err = run(line, code=2)
    assert message in err and not out and not server.asked


@pytest.mark.parametrize("page", ["judge.md", "cascade.md"])
def test_the_manual_runs(run, server, tiny_probe, page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text().replace("\\\n", "")
    text = text.replace("http://127.0.0.1:8080/v1", server.url).replace("my.probe", str(tiny_probe))
    for name in ("short.txt", "strict.txt"):
        Path(name).write_text(name)
    commands = re.findall(r"^probeline (.*)", text, re.MULTILINE)
    assert commands and all(run(command).out for command in commands)
    if page == "cascade.md":  # Its Python reads the table that its commands write.
        run_page("docs/cascade.md", {"my.probe": tiny_probe})
