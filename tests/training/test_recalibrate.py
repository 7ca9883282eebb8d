"""A threshold set by hand, and moving a probe to another model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import probeline
from probeline import Probe, ProbelineError
from probeline.metrics import auroc
from probeline.probe.record import Policy, Promise
from tests.tiny import make_model, toy_rows

NEW = [{"text": row["text"], "label": row["label"]} for row in toy_rows(60, seed=9)]
LABELS = [row["label"] for row in NEW]


@pytest.fixture(scope="module")
def adapter(tiny_model, tmp_path_factory):
    torch.manual_seed(0)
    config = LoraConfig(r=2, lora_alpha=1, target_modules=["down_proj"], init_lora_weights=False)
    folder = tmp_path_factory.mktemp("adapter")
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config).save_pretrained(folder)
    return str(folder)


def logits(probe, rows=NEW):
    return np.array([each.logit for each in probeline.score(probe, rows)])


def test_a_given_threshold_drops_what_no_longer_holds(tiny_probe, run):
    probe = Probe.load(tiny_probe)
    held = {"promise": Promise(0.01, 0.95, 300), "policy": Policy(-1, 1), "peak_threshold": probe.threshold + 2}
    replace(probe, record=replace(probe.record, **held)).save("old.probe")
    code, _, said = run("calibrate old.probe --threshold -1.5 -o new.probe")
    record = Probe.load("new.probe").record
    assert (code, record.threshold, record.peak_threshold) == (0, -1.5, pytest.approx(0.5))
    assert record.promise is record.policy is record.operating_point is record.validation_error is None
    assert all(words in said for words in ("live threshold moves", "to 0.500", "promise", "cascade policy"))
    for flags in ("", "--threshold nan", "--threshold 1 --max-fpr 0.1", "--threshold 1 --model MODEL"):
        assert run(f"calibrate old.probe {flags} -o bad.probe")[0] == 2


def test_rows_only_measure_a_given_threshold(tiny_probe):
    probe = probeline.calibrate(tiny_probe, NEW, threshold=1e3)
    assert (probe.threshold, probe.record.operating_point.misses) == (1e3, 30)
    assert probe.seen.tolist() == Probe.load(tiny_probe).seen.tolist()


@pytest.mark.parametrize("stored_by", [None, "old", "new"])
def test_moving_to_an_adapter_reports_what_was_lost(stored_by, tiny_probe, tiny_model, adapter, tmp_path):
    old, model = Probe.load(tiny_probe), adapter if stored_by == "new" else tiny_model
    data = probeline.extract(NEW, tmp_path / "store", model=model) if stored_by else NEW
    probeline.calibrate(old, data, model=adapter).save(tmp_path / "new.probe")
    new = Probe.load(tmp_path / "new.probe")
    change, before, after = new.record.model_change, logits(old), logits(new)
    assert new.record.source.model == adapter and np.abs(after - before).max() > 0.1
    found = change.auroc_before, change.auroc_after, change.correlation, change.mean_shift
    wanted = auroc(before, LABELS), auroc(after, LABELS), np.corrcoef(before, after)[0, 1], (after - before).mean()
    assert found == pytest.approx(wanted, abs=0.02)
    assert (change.before.misses, change.unchanged.misses) == tuple(
        (x[1::2] < old.threshold).sum() for x in (before, after)
    )
    with pytest.raises(ProbelineError, match="Use one model for both"):
        probeline.score(new, ["unseen"], model=tiny_model)


def test_the_command_prints_the_loss_and_warns_of_an_unrelated_model(run, adapter, tmp_path):
    code, out, _ = run(f"calibrate PROBE STORE --model {adapter} -o new.probe")
    assert code == 0 and all(words in out for words in ("old model, old threshold", "AUROC", "correlation"))
    assert (
        "carries over poorly" in run(f"calibrate PROBE rows.jsonl --model {make_model(tmp_path / 'm', seed=3)} -o p")[2]
    )


def test_the_old_model_may_be_gone(tiny_model, adapter, tmp_path):
    probe = probeline.train(toy_rows(40), model=shutil.copytree(tiny_model, tmp_path / "old"), arch="linear", seeds=1)
    shutil.rmtree(tmp_path / "old")
    change = probeline.calibrate(probe, NEW, model=adapter).record.model_change
    assert change.before is change.correlation is None and change.auroc_after > 0.5
    same = probeline.calibrate(probe, NEW, model=tiny_model)
    assert same.record.model_change is None and same.record.source.weights == probe.record.source.weights
    assert len(logits(same)) == 60


@pytest.mark.parametrize("changes", [{"hidden_size": 48}, {"num_hidden_layers": 6}])
def test_another_shape_is_refused(changes, tiny_probe, tmp_path):
    with pytest.raises(ProbelineError, match="the probe's model has 4 layers of width 32"):
        probeline.calibrate(tiny_probe, NEW, model=make_model(tmp_path, **changes))
