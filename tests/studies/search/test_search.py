"""Whole searches, with real processes and real sandboxes. The LLM is scripted: no small model writes working code."""

import csv
import json
import shutil
import socket

import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline.architectures import ARCHITECTURES
from probeline.cli import main
from probeline.report.search import write_leaderboard
from probeline.studies.search import evolution
from probeline.studies.search.config import TrialLimits
from probeline.studies.search.jobs import TrialJob
from probeline.studies.search.process import Runner
from probeline.studies.search.results import conclude_search
from probeline.studies.search.sandbox import sandbox_copy
from probeline.studies.search.trials import Candidate, Trial, TrialFailed, open_trials
from probeline.training.config import TrainConfig
from tests.serving.running import scripted_judge
from tests.tiny import toy_rows

SMALL = {"seeds": 2, "long_tokens": 128}
EDIT = "<<<<<<< SEARCH\n{}\n=======\n{}\n>>>>>>> REPLACE"
LOOKS_AROUND = """
import os, pathlib, socket
found = [text for path in pathlib.Path("/proc").glob("*/environ") if b"hush" in (text := path.read_bytes())]
found += [path for path in {hidden!r} if os.path.exists(path)]
found += [path for path in ({shown!r}, "/", "/dev", os.path.dirname(os.__file__)) if os.access(path, os.W_OK)]
found += [name for _, name in socket.if_nameindex() if name != "lo"]
found += ["connected"] if socket.socket().connect_ex(("127.0.0.1", {port})) == 0 else []
found += ["capable"] if "CapEff:\\t0000000000000000" not in open("/proc/self/status").read() else []
try:
    found += [len(bytearray(3 * 10**9))]
except MemoryError:
    pass
from probeline.studies.search.trials import TrialFailed
raise TrialFailed("unchanged", f"{{found}} {{len(os.listdir({shown!r}))}}")
"""


def files_of(folder):
    return {path.name: path.read_bytes() for path in (folder / "trials").iterdir()}


def test_optuna_from_the_command_line_and_after_a_kill(tiny_store, tmp_path, capsys, monkeypatch):
    flags = ["search", str(tiny_store), "-o", str(tmp_path), "--trials", "2", "--seeds", "2", "--long-tokens", "128"]
    main([*flags, "--json"])
    result = json.loads(capsys.readouterr().out)
    board = list(csv.DictReader((tmp_path / "leaderboard.csv").read_text().splitlines()))
    assert [line["failure"] for line in board] == [""] * 4
    assert int(board[0]["trial"]) == result["confirmation"]["challenger"]["number"]
    assert float(board[0]["error on shifts"]) > 0 and "error on left-out sources" not in board[0]
    assert float(board[0]["fitness"]) == min(float(line["fitness"]) for line in board)
    assert min(float(line["error on known sources"]) for line in board) < 0.05
    assert (tmp_path / "progress.png").read_bytes().startswith(b"\x89PNG")
    measured = probeline.evaluate(tmp_path / "best.probe", tiny_store).chosen.weighted_error
    assert result["test"][0]["error"] == pytest.approx(measured)

    before, finishes = files_of(tmp_path), []
    (tmp_path / "trials/00002.json").unlink()
    monkeypatch.setattr("probeline.studies.search.run.finish", lambda *given: finishes.append(given))
    main(flags)
    after = files_of(tmp_path)
    redone, first = (json.loads(each.pop("00002.json")) | {"seconds": 0} for each in (after, before))
    assert (redone, after, finishes) == (first, before, [])
    assert "on the test rows" in capsys.readouterr().out
    with pytest.raises(ProbelineError, match="differs in its seed"):
        probeline.search(tiny_store, tmp_path, seed=1, **SMALL)


@pytest.mark.usefixtures("bubblewrap")
def test_evolution_outlives_bad_candidates_and_its_winner_needs_trust(tiny_model, tmp_path_factory, monkeypatch):
    # Enough rows to confirm a gain. A tiny random model fails under shifts, whatever the probe.
    store, tmp_path = (tmp_path_factory.mktemp(name) for name in ("store", "search"))
    probeline.extract(toy_rows(1500), store, model=tiny_model)
    monkeypatch.setattr("probeline.studies.search.run.shifter_for", lambda *_: None)
    monkeypatch.setattr("probeline.studies.search.confirmation.RUNS", 1)
    good = EDIT.format("        self.aggregation = Softmax()", "        self.aggregation = RollingMax(3)")
    replies = iter(["```python\nimport os\nos._exit(0)\n```", "I would rather not.", good, good, "No.", "No."])
    prompts = []
    # The built-in starting points are made to lose, so that the winner is evolved code.
    weak = {"recipe_options": {"epochs": 1, "fewest_steps": 0, "learning_rate": 1e-9}, "arch": "attention"}
    starts = [Candidate(number=at, name=name, **weak) for at, name in enumerate(["attention", "default"])]
    monkeypatch.setattr("probeline.studies.search.space.starting_points", lambda: starts)
    monkeypatch.setattr("probeline.studies.search.run.ROUND", 4)
    with scripted_judge(lambda prompt: prompts.append(prompt) or next(replies)) as endpoint:
        result = probeline.search(
            store, tmp_path, trials=6, llm="x", endpoint=endpoint, concurrency=1, weights={"positive": 50}, **SMALL
        )
    assert [each.failure for each in result.trials[2:6]] == ["crashed", "no answer", None, "unchanged"]
    assert result.best.number == 4 and result.trials[2].fitness == 1
    assert "RollingMax(3)" in prompts[-1] + prompts[-2] and "Earlier trial 2, crashed" in prompts[-1]
    assert not any("held" in prompt or "zebra" in prompt for prompt in prompts)
    assert not (tmp_path / ".copies").exists() and not any(name.startswith("evolved") for name in ARCHITECTURES)

    other = tmp_path / "other.py"
    other.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for trust in (None, other):
        with pytest.raises(ProbelineError, match="if you trust it"):
            Probe.load(result.path, trust)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv("PROBELINE_TRUST", str(tmp_path / "best.py"))
    probe = Probe.load(result.path)
    del ARCHITECTURES[probe.record.architecture]
    assert probeline.evaluate(probe, store).chosen.weighted_error == pytest.approx(result.verdict.tested[0].error)
    assert len(probe.seen) == 1200


@pytest.fixture
def run_code(bubblewrap, fitted, tmp_path):
    store = sandbox_copy(fitted.select(fitted.rows[:2]), tmp_path / "copy", labels=False)

    def run(code, **limits):
        job = TrialJob(Candidate(number=0, text=code), TrainConfig(), store, [store], "cpu", None, 1)
        return Runner(TrialLimits(**limits))(job)[0]

    return run


def test_the_sandbox_shows_nothing_but_its_copy(run_code, tiny_store, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_API_KEY", "hush")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        places = {"hidden": [str(tiny_store), __file__], "shown": str(tmp_path / "copy")}
        outcome = run_code(LOOKS_AROUND.format(port=ours.getsockname()[1], **places), memory_limit=2)
    assert outcome.detail == "[] 1"


def test_a_hang_ends_at_the_time_limit(run_code):
    assert run_code("import time\ntime.sleep(1e6)", time_limit=1).cause == "timed out"


def test_memory_is_counted_over_all_of_a_candidates_processes(run_code):
    code = "import os, time\nheld = b'x' * 10**8\nos.fork(), os.fork(), os.fork()\ntime.sleep(1e6)"
    assert "over 1.5 GB" in run_code(code, memory_limit=1.5).detail


def test_without_a_sandbox_evolution_is_refused(tiny_store, tmp_path, monkeypatch):
    broken = tmp_path / "bwrap"
    broken.write_text("#!/bin/sh\necho 'No permissions to make a namespace' >&2\nexit 1\n")
    broken.chmod(0o755)
    for found, message in [(None, "apt install bubblewrap"), (str(broken), "No permissions")]:
        monkeypatch.setattr(shutil, "which", lambda _, found=found: found)
        with pytest.raises(ProbelineError, match=message):
            probeline.search(tiny_store, tmp_path / "out", llm="x")
    assert not (tmp_path / "out").exists()


def test_a_winner_that_fails_its_full_fit_gives_way(tmp_path):
    def finish(candidates):
        if candidates[0].number == 2:
            raise TrialFailed("crashed")
        return []

    with open_trials(tmp_path, {}) as trial_store:
        for number in range(3):
            trial_store.add(Trial(Candidate(number=number, text=evolution.ATTENTION), 0.5 - number / 10))
        result = conclude_search(trial_store, tmp_path / "best.probe", finish, write_leaderboard)
        assert (result.best.number, result.trials[2].failure) == (1, "crashed")
        with pytest.raises(ProbelineError, match="Another search"), open_trials(tmp_path, {}):
            pass


def test_a_folder_of_other_files_is_left_alone(tiny_store):
    with pytest.raises(ProbelineError, match="holds other files"):
        probeline.search(tiny_store, tiny_store)
