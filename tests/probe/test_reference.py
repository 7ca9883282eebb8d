from dataclasses import replace

import numpy as np
import pytest
import torch

import probeline
from probeline._util import files
from probeline._util.options import ComputeConfig
from probeline.activations.extractor import Extractor
from probeline.activations.source import relocate
from probeline.activations.tokens import Window
from probeline.probe.reference import TOLERANCE, distance, reference_for, token_logits
from tests.tiny import make_model, toy_rows


@pytest.fixture
def probe(tiny_model, tmp_path):
    probeline.train(toy_rows(), model=tiny_model, arch="linear", dtype="float32").save(tmp_path / "a.probe")
    return probeline.Probe.load(tmp_path / "a.probe")


def gap_on(probe, model, layer):
    reference = probe.record.current_reference
    source = replace(relocate(probe.record.source, ComputeConfig(dtype="float32"), str(model)), layers=(layer,))
    ids = np.array(reference.ids)
    [(_, [hidden])] = Extractor(source).model.run([Window(ids, np.arange(len(ids)), 0)])
    network, scaler = probe.parts(torch.device("cpu"))
    return distance(token_logits(network, network.token_scores(scaler(hidden))), np.array(reference.logits))


def test_a_trained_probe_records_logits_that_only_its_own_layer_gives(probe, tiny_model):
    assert gap_on(probe, tiny_model, 2) < 1e-4 < TOLERANCE < gap_on(probe, tiny_model, 0)


def test_a_probe_that_moves_to_another_model_gets_new_logits(probe, tmp_path):
    other = make_model(tmp_path / "other", seed=1)
    moved = probeline.calibrate(probe, toy_rows(100, 1), model=str(other), dtype="float32")
    assert gap_on(moved, other, 2) < 1e-4 < TOLERANCE < gap_on(probe, other, 2)
    assert replace(probe.record, source=moved.record.source).current_reference is None


def test_damaged_cached_activations_of_the_text_are_computed_again(probe):
    source = probe.record.source
    [path] = (files.cache_root() / "activations" / source.key).glob("*.npz")
    content = path.read_bytes()
    path.write_bytes(content[:1000] + bytes(100) + content[1100:])
    assert reference_for(probe, Extractor(source)) == probe.record.reference
