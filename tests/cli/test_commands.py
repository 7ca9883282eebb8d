import json
import shlex
import shutil
import subprocess
import sys

import pytest

from probeline import Probe, Store, score
from probeline.cli import COMMANDS


def test_the_whole_job_with_only_results_on_stdout(run):
    assert run("extract rows.jsonl --model MODEL --layers 1,3 --roles user,tool --id-column '' -o s")[:2] == (0, "")
    source = Store.open("s").source
    assert (source.layers, source.roles) == ((1, 3), ("tool", "user"))

    code, out, _ = run("train s --layers 3 --seeds 1 --arch rolling --arch-options.heads 20 --weights.positive 1 -o p")
    record = Probe.load("p").record
    assert (code, len(out.splitlines())) == (0, 1)
    assert (record.options["heads"], record.weights.positive, record.source.layers) == (20, 1, (3,))

    assert [json.loads(line)["id"] for line in run("score p s")[1].splitlines()] == list(range(60))
    assert list(json.loads(run("score p --text '--a zebra'")[1])) == ["id", "logit", "probability", "flagged"]
    assert json.loads(run("evaluate p PROBE rows.jsonl --json")[1])
    assert run("calibrate PROBE rows.jsonl --max-fpr 0.2 -o q")[0] == 0
    assert Probe.load("q").record.promise.max_fpr == 0.2


TRAIN_FLAGS = [
    *("--layers x", "--layers 99", "--layers=-1", "--layers ''", "--layers 1,,2", "--roles robot", "--roles ''"),
    *("--roles tool", "--window 3", "--window 0", "--device moon", "--device meta", "--dtype int8", "--arch nope"),
    *("--arch ''", "--arch linear:rolling", "--arch-options.heads inf", "--arch-options.heads 1e12"),
    *("--arch-options.heads x", "--arch-options.nope 1", "--arch-options 3", "--arch-options.a.b 1", "--recipe slow"),
    *("--seed=-1", "--seeds 0", "--seeds inf", "--max-fpr 0", "--max-fpr 2", "--max-fpr nan"),
    *("--max-fpr 0.001", "--weights.positive 0", "--weights.benign=-1", "--weights.nope 1"),
    *("--text-column ''", "--label-column ''", "--label-column nope", "--positive nope", "--nope"),
]
BAD = [
    *(f"train rows.jsonl --model MODEL -o p {flags}" for flags in TRAIN_FLAGS),
    *("nope", "train", "train rows.jsonl -o p", "train gone.jsonl -o p", "train broken.jsonl --model MODEL -o p"),
    *("train STORE -o .", "train rows.jsonl -o rows.jsonl", "train STORE -o rows.jsonl/p", "train . -o p"),
    *("train STORE --layers 1 -o p", "train STORE --text-column a -o p", "train rows.jsonl --model . -o p"),
    *("extract rows.jsonl -o p", "extract rows.jsonl --model MODEL -o .", "extract STORE --model MODEL -o p"),
    "extract rows.jsonl --model MODEL -o rows.jsonl",
    *("score PROBE", "score PROBE rows.jsonl --text a", "score PROBE --text ''", "score rows.jsonl PROBE"),
    *("score gone --text a", "score PROBE broken.jsonl", "score PROBE gone", "score PROBE PROBE"),
    *("evaluate PROBE", "evaluate STORE PROBE", "evaluate PROBE rows.jsonl --report rows.jsonl"),
    *("calibrate PROBE STORE -o p", "calibrate PROBE rows.jsonl --max-fpr 0.001 -o p"),
]


@pytest.mark.parametrize("line", BAD)
def test_bad_input_exits_2_with_one_message(line, run, tmp_path):
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert err.count("probeline: ") == 1
    assert err.splitlines()[-1].startswith("probeline: ")
    assert not (tmp_path / "p").exists()


@pytest.mark.parametrize("text", ["--help", "-h", "--version", "--", "--text", "a=b", "none", '["a"]'])
def test_a_text_that_looks_like_a_flag_is_scored(text, run, tiny_probe):
    code, out, _ = run(f"score PROBE --text {shlex.quote(text)}")
    assert (code, json.loads(out)) == (0, vars(score(tiny_probe, text=text)[0]))


def test_an_output_never_replaces_part_of_a_store(run, tiny_store):
    shutil.copytree(tiny_store, "s")
    assert run("train s --arch linear -o s/store.json")[0] == 2
    assert len(Store.open("s")) == 200


def test_help_imports_no_torch_and_a_store_needs_no_transformers(tiny_probe, tiny_store):
    script = f"""
import sys
from probeline.cli import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    main([*command, "--help"])
    assert "torch" not in sys.modules, command
main(["score", {str(tiny_probe)!r}, {str(tiny_store)!r}])
assert "transformers" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"logit"') == 200


def test_one_weight_is_changed_and_the_probe_keeps_its_others(run):
    assert run("train STORE --arch linear --weights.benign 7 -o p")[0] == 0
    wanted = {"benign": 7, "hard_negative": 2, "positive": 1}
    assert json.loads(run("evaluate p STORE --weights.positive 1 --json")[1])["weights"] == wanted
    assert run("calibrate p rows.jsonl --weights.positive 1 -o q")[0] == 0
    assert vars(Probe.load("q").record.weights) == wanted


def test_score_takes_the_column_flags_of_train(run):
    assert run("score PROBE rows.jsonl --label-column topic --positive yes") == run("score PROBE rows.jsonl")


def test_a_missing_store_is_called_missing(run):
    assert "no file or store at gone" in run("train gone -o p")[2]


def test_a_text_in_place_of_the_data_is_pointed_to_its_flag(run):
    assert "--text" in run(f"score PROBE '{'A zebra. ' * 100}'")[2]
