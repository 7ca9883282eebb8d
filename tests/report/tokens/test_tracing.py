import numpy as np
import pytest
import torch

import probeline
from probeline.report.tokens.tracing import winning_windows

LABELS = np.arange(40) % 2
ARRAYS = (np.random.default_rng(0).normal(size=(40, 12, 8)) + LABELS[:, None, None]).astype("float32")


@pytest.mark.parametrize(("arch", "length"), [("rolling", 5), ("multimax", 1), ("ema", 1), ("attention", 0)])
def test_winners_are_where_each_head_peaks_across_chunks(arch, length):
    probe = probeline.train(ARRAYS, LABELS, arch=arch, seeds=1, recipe="fast")
    row = torch.randn(9000, 8, generator=torch.Generator().manual_seed(0))
    row[8500:8503] += 8
    trace, (network, scaler) = probe.trace([row]), probe.parts(torch.device("cpu"))
    windows = winning_windows(probe, trace)
    if not length:
        assert windows == []
        return
    offered = network.active.local(network.token_scores(scaler(row))).flatten(1).detach()
    assert offered[trace.winners, range(offered.shape[1])].tolist() == pytest.approx(offered.amax(0).tolist(), abs=1e-4)
    first, last, _ = windows[0]
    assert last + 1 - first == length
    assert first <= 8502 and last >= 8500
    assert sum(window.heads for window in windows) <= len(trace.winners)
