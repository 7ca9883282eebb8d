import numpy as np
import pytest
import torch

from probeline._util.errors import ProbelineError
from probeline.architectures import ARCHITECTURES
from probeline.monitor import Span, Track, Verdict, Watch
from tests.monitor.live import NEVER, changed, random_probe

CPU = torch.device("cpu")


def activations(*shape):
    return torch.randn(*shape, 32, generator=torch.Generator().manual_seed(0)) / 40


def track(prompt=20):
    return Track(prompt, np.arange(3, prompt), Verdict())


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_each_position_counts_once_however_it_is_chunked_or_repeated(tiny_model, arch):
    probe, hidden, rng = random_probe(tiny_model, arch, peak=NEVER), activations(3, 120), np.random.default_rng(0)
    prompts = [20, 7, 60]
    wanted = [probe.trace([row[3:]]).running[prompt - 4 :] for row, prompt in zip(hidden, prompts, strict=True)]
    watch, tracks = Watch(probe, CPU), [track(prompt) for prompt in prompts]
    while any(each.seen < 120 for each in tracks):
        # A preempted sequence starts again from anywhere in what it has done.
        starts = [int(rng.choice([each.seen, rng.integers(each.seen + 1)])) for each in tracks]
        spans = [
            Span(each, start, 120 * row + start, min(int(rng.choice([1, 2, 9, 70])), 120 - start))
            for row, (each, start) in enumerate(zip(tracks, starts, strict=True))
        ]
        watch.push(hidden.flatten(0, 1), spans)
    for each, running in zip(tracks, wanted, strict=True):
        got = [each.verdict.prompt_logit, each.verdict.peak, each.logit]
        assert got == pytest.approx([running[0], running.max(), running[-1]], abs=1e-5)


def test_skipped_positions_are_refused(tiny_model):
    with pytest.raises(ProbelineError, match="Positions 0 to 15 never reached"):
        Watch(random_probe(tiny_model), CPU).push(activations(4), [Span(track(), 16, 0, 4)])


def test_the_alarm_is_on_the_peak_although_the_score_falls_again(tiny_model):
    probe, hidden = random_probe(tiny_model, "linear", peak=NEVER), -activations(200)
    running = probe.trace([hidden[3:]]).running[1:]
    top = int(running.argmax())
    assert top > 0 and running[-1] < running[top] - 0.01
    followed = track(5)
    Watch(changed(probe, peak_threshold=running[top] - 1e-4), CPU).push(hidden, [Span(followed, 0, 0, 200)])
    assert followed.verdict.alarm == top - 1


def test_a_value_that_is_not_finite_fails_its_own_sequence_alone(tiny_model):
    probe, hidden = random_probe(tiny_model, peak=NEVER), activations(60)
    hidden[25, 0] = torch.inf
    bad, good = track(), track()
    Watch(probe, CPU).push(hidden, [Span(bad, 0, 0, 30), Span(good, 0, 30, 30)])
    assert (bad.failed, good.failed) == (True, False)
    assert good.logit == pytest.approx(probe.trace([hidden[33:]]).running[-1], abs=1e-5)


@pytest.mark.parametrize("arch", ["rolling", "attention", "ema"])
def test_state_does_not_grow(tiny_model, arch):
    watch, followed, sizes = Watch(random_probe(tiny_model, arch, peak=NEVER), CPU), track(), []
    for length in (50, 1000):
        watch.push(activations(length), [Span(followed, followed.seen, 0, length)])
        sizes.append(followed.read.nbytes + sum(each.untyped_storage().nbytes() for each in followed.state))
    assert sizes[0] == sizes[1]


def test_a_logit_that_is_not_finite_fails_its_sequence(tiny_model, monkeypatch):
    probe, followed = random_probe(tiny_model), track()
    monkeypatch.setattr(type(probe.network), "readout", lambda _, pooled: (-1 - pooled.abs().sum(-1)).log())
    Watch(probe, CPU).push(activations(20), [Span(followed, 0, 0, 20)])
    assert followed.failed and followed.verdict == Verdict()
