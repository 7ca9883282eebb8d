import numpy as np
import pytest
import torch

from probeline.architectures import ARCHITECTURES
from probeline.monitor import Track, Verdict, Watch
from probeline.serving.vllm.score_cache import CachedSequence, ScoreCache, ScoreTable
from tests.monitor.live import NEVER, random_probe

BLOCK = 8


def paged(probe):
    cache = ScoreCache()
    cache.tables["only"] = ScoreTable(Watch(probe, torch.device("cpu")), 32, 12, BLOCK)
    return cache, cache.tables["only"]


def slots(blocks, start, end):
    return torch.tensor([blocks[at // BLOCK] * BLOCK + at % BLOCK for at in range(start, end)])


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_sequences_that_share_or_copy_blocks_read_their_own_positions_of_them(tiny_model, arch):
    probe = random_probe(tiny_model, arch, peak=NEVER)
    first, second = torch.randn(2, 40, 32, generator=torch.Generator().manual_seed(0)) / 40
    second[:24] = first[:24]
    (cache, table), blocks = paged(probe), ([7, 2, 9, 4, 1], [7, 2, 3, 0, 11])
    cache.write({2: torch.ones(8, 32)}, slots([2], 0, 8))
    for at in range(0, 40, 5):
        cache.write({2: first[at : at + 5]}, slots(blocks[0], at, at + 5))
    cache.write({2: second[24:]}, slots(blocks[1], 24, 40))
    cache.flush()
    table.copy_blocks([9], [3])
    tracks = Track(10, np.arange(2, 10), Verdict()), Track(30, np.arange(5, 30, 2), Verdict())
    kept = [[*track.read, *range(track.prompt, 40)] for track in tracks]
    for length in (33, 40):
        table.read([CachedSequence(track, own, length) for track, own in zip(tracks, blocks, strict=True)])
    for track, hidden, keep in zip(tracks, (first, second), kept, strict=True):
        running = probe.trace([hidden[keep]]).running[-(40 - track.prompt) - 1 :]
        assert (track.verdict.prompt_logit, track.verdict.peak) == pytest.approx((running[0], max(running)), abs=1e-4)


def test_a_slot_that_was_never_written_fails_its_sequence(tiny_model):
    (cache, table), track = paged(random_probe(tiny_model)), Track(16, np.arange(16), Verdict())
    cache.write({2: torch.zeros(8, 32)}, slots([3, 5], 8, 16))
    cache.flush()
    table.read([CachedSequence(track, [3, 5], 16)])
    assert track.failed
