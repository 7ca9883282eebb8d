import numpy as np
import pytest
import torch

from probeline.activations.extractor import Extractor
from probeline.activations.tokens import Window
from tests.monitor.live import random_probe
from tests.tiny import make_model


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "mixtral"])
def test_a_replica_shares_its_weights_and_gives_the_same_activations(tmp_path, family):
    model = Extractor(random_probe(make_model(tmp_path, family)).record.source, "cpu").model
    replica = model.replica()
    for own, other in zip(model._decoder.modules(), replica._decoder.modules(), strict=True):
        assert own is not other
        assert getattr(own, "weight", None) is getattr(other, "weight", None)
    windows = [Window(np.arange(start, start + 9), np.arange(9), 0) for start in (10, 30)]
    torch.testing.assert_close(dict(replica.run(windows)), dict(model.run(windows)), rtol=0, atol=0)
