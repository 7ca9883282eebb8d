from pathlib import Path

import numpy as np
import pytest

from probeline.activations.model import resumable
from probeline.activations.model.resumable import ResumableModel
from tests.activations.model.test_truncated import FAMILIES, SHARP
from tests.activations.plain import Plain, assert_close
from tests.tiny import make_model

LAYERS = (0, 2, 4)
RECURRENT = ("lfm2", "qwen3_next")


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "mamba"])
def test_resumed_passes_equal_whole_ones_across_a_sliding_window_and_a_changed_ending(family, tmp_path, monkeypatch):
    monkeypatch.setattr(resumable, "CHUNK", 16)
    folder = make_model(tmp_path, family, **SHARP, **FAMILIES[family][1])
    model, plain = ResumableModel(folder, family, LAYERS, "float32"), Plain(folder)
    first = np.random.default_rng(0).integers(3, 300, 22 if family == "phi3" else 40)
    shared = len(first) - 4
    assert model.can_keep(len(first))
    assert model.can_keep(80) == (family != "phi3")
    hidden, past = model.resume(None, 0, first, shared)
    assert_close(hidden, plain(first, LAYERS))
    assert model.resumable_length(past, 5) == (0 if family in RECURRENT else 5)
    # Twice from one past, which the first pass must leave as it was.
    for seed in (1, 2):
        ids = np.concatenate(
            [first[:shared], np.random.default_rng(seed).integers(3, 300, 5 if family == "phi3" else 40)]
        )
        assert model.resumable_length(past, shared) == shared
        assert_close(model.resume(past, shared, ids, len(ids) - 2)[0], plain(ids, LAYERS)[:, shared:])


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_hybrid_model_resumes_wherever_it_is_cut(tmp_path, depth):
    folder = make_model(tmp_path, "qwen3_next", **SHARP, **FAMILIES["qwen3_next"][1])
    assert ResumableModel(folder, "hybrid", (depth,), "float32").can_keep(1)


def test_a_model_that_forgets_its_cache_keeps_none(tiny_model, monkeypatch):
    monkeypatch.setattr(ResumableModel, "_copy", lambda self, *_: self._empty())
    assert not ResumableModel(Path(tiny_model), "tiny", LAYERS, "float32").can_keep(1)
