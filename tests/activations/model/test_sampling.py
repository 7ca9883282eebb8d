import numpy as np
import pytest
import torch

from probeline.activations.model.sampling import Sampler, Sampling


def test_noise_samples_the_softmax():
    logits = torch.tensor([0.0, 1.0, 2.0])
    picked = Sampler([Sampling(seed, 2.0) for seed in range(2000)])(None, logits.expand(2000, 3)).argmax(1)
    torch.testing.assert_close(picked.bincount() / 2000, (logits / 2).softmax(0), atol=0.03, rtol=0)


def test_sampling_follows_temperature_and_top_p():
    logits = (2 * torch.tensor([0.6, 0.3, 0.1]).log()).repeat(2000, 1)
    drawn = Sampler([Sampling(seed, 2, 0.85) for seed in range(2000)])(None, logits).argmax(1)
    assert np.bincount(drawn, minlength=3) / 2000 == pytest.approx([2 / 3, 1 / 3, 0], abs=0.03)
