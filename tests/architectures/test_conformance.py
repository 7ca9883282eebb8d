"""One suite over every architecture and every swap."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline import ProbelineError
from probeline.architectures import build
from probeline.data import rows_for_arrays
from probeline.nn import Scaler
from probeline.nn.segments import Segments
from probeline.probe import scoring
from probeline.probe.probe import finite
from probeline.probe.scoring import Stream, score_stream, trace_row
from tests.architectures import naive

WIDTH = 12
LENGTHS = (1, 23, 2, 9, 10, 1, 11)
every = pytest.mark.parametrize("spec", naive.EVERY)
eight = pytest.mark.parametrize("spec", naive.OWN)


def made(spec, seeds=(3, 4), **options):
    """A network with no parameter left at 0 or 1, where a missing term would not show."""
    network = build(spec, seeds, WIDTH, options).eval()
    random = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape[1:], generator=random)
    return network


def draw(lengths=LENGTHS, dtype=torch.float64):
    random = torch.Generator().manual_seed(1)
    return [(2 * torch.randn(length, WIDTH, generator=random) + 1).to(dtype) for length in lengths]


SCALER = Scaler.fit(draw([200])[0])


def batched(network, rows):
    return score_stream(network, SCALER, enumerate(rows), len(rows))


def formula(spec, network, rows, **options):
    seeds = range(len(network.bias))
    return torch.stack(
        [torch.stack([naive.logit(spec, network, s, naive.scaled(SCALER, x), **options) for s in seeds]) for x in rows]
    )


def close(found, wanted, tolerance=1e-10):
    found, wanted = (each.detach().numpy() if torch.is_tensor(each) else each for each in (found, wanted))
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(scoring, "chunk_tokens", lambda *_: 128)


@every
def test_value_and_gradient_equal_the_formula(spec):
    network, rows = made(spec).double(), draw()
    found, wanted = network(SCALER(torch.cat(rows)), Segments.of(LENGTHS)), formula(spec, network, rows)
    close(found, wanted)
    mix = torch.linspace(-1, 2, found.numel(), dtype=torch.float64).view_as(found)
    gradients = [torch.autograd.grad(each, list(network.parameters()), mix) for each in (found, wanted)]
    for ours, theirs in zip(*gradients, strict=True):
        close(ours, theirs)


@pytest.mark.parametrize("spec", ["ema", *naive.SWAPPED])
def test_a_swap_does_not_change_training(spec):
    plain = spec.partition(":")[0].replace("ema", "linear")
    x, rows = torch.cat(draw(dtype=torch.float32)), Segments.of(LENGTHS)
    close(made(spec).train()(x, rows), made(plain)(x, rows))


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        *(("rolling", {"window": window}) for window in (1, 2, 3, 7, 40)),
        *(("ema", {"alpha": alpha}) for alpha in (0.01, 0.9, 1.0)),
        ("rolling:rolling", {"window": 3}),
        ("ema:ema", {"alpha": 0.2}),
    ],
)
def test_options_follow_the_formula(spec, options):
    network, rows = made(spec, **options).double(), draw()
    wanted = formula(spec, network, rows, **options)
    close(batched(network, rows), wanted)
    stream = Stream(network, SCALER)
    close([stream.push(x) for x in rows[1]][-1], wanted[1].mean())


@every
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(lengths=st.lists(st.integers(1, 300), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_every_way_of_scoring_agrees(spec, lengths, seed):
    lengths = [*lengths, 1, 290]
    network, rows, random = made(spec).double(), draw(lengths), np.random.default_rng(seed)
    whole = torch.cat([network(SCALER(x), Segments.of([len(x)])) for x in rows]).detach()
    cut = [x.tensor_split(sorted(random.integers(0, len(x) + 1, 4).tolist())) for x in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "chunk_tokens", lambda *_: 128)
        pieces = [(at, piece) for at in random.permutation(len(rows)).tolist() for piece in cut[at]]
        close(score_stream(network, SCALER, pieces, len(rows)), whole)
        running = trace_row(network, SCALER, cut[-1]).running
    close(batched(network, rows), whole)
    close(running[-1], whole[-1].mean())
    stream, parts = Stream(network, SCALER), [piece for piece in cut[-1] if len(piece)]
    close([stream.push(piece) for piece in parts], running[np.cumsum([len(piece) for piece in parts]) - 1])


@every
def test_stream_and_trace_give_the_logit_of_each_prefix(spec):
    network, (row,) = made(spec).double(), draw([13])
    wanted = batched(network, [row[:end] for end in range(1, 14)]).mean(1)
    stream, trace = Stream(network, SCALER), trace_row(network, SCALER, [row])
    close([stream.push(x) for x in row], wanted)
    close(trace.running, wanted)
    close(trace.local[0], wanted[0])


@eight
def test_a_seed_is_the_same_alone_or_stacked(spec):
    rows, stacked = draw(), made(spec, (9, 4, 7)).double()
    wanted = batched(stacked, rows)
    close(batched(made(spec, (4,)).double(), rows), wanted[:, [1]])
    close(batched(stacked.take([2, 0]), rows), wanted[:, [2, 0]])
    assert not np.allclose(wanted[:, 0], wanted[:, 1])


@every
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-4), (torch.bfloat16, 0.1)])
def test_narrow_dtypes_stay_within_rounding(spec, dtype, tolerance):
    rows, network = draw(dtype=dtype), made(spec)
    wanted = batched(made(spec).double(), [x.double() for x in rows])
    close(batched(network, rows), wanted, tolerance)
    stream = Stream(network, SCALER)
    close([stream.push(x) for x in rows[1].split(5)][-1], wanted[1].mean(), tolerance)
    assert all(part.element_size() >= 4 for part in stream.state)


@pytest.mark.parametrize("spec", naive.PAIRED)
@pytest.mark.parametrize("gain", [10, 30, 1e4])
@pytest.mark.usefixtures("small_chunks")
def test_extreme_attention_logits(spec, gain):
    network, rows = made(spec), draw([1, 140, 12], torch.float32)
    network.heads.weight.data[:, :10] *= gain
    wanted = formula(spec, network, rows)
    close(batched(network, rows), wanted, 2e-3)
    close(trace_row(network, SCALER, [rows[1]]).running[-1], wanted[1].mean(), 2e-3)
    network(SCALER(torch.cat(rows)), Segments.of([1, 140, 12])).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@every
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.usefixtures("small_chunks")
def test_values_that_are_not_finite_name_their_row_and_no_other(spec, dtype):
    network, names = made(spec), rows_for_arrays(3, ids=["before", "broken", "after"])
    for value, place in [(torch.nan, 0), (torch.inf, 150), (-torch.inf, 299), (3e38, 122)]:
        rows = draw([5, 300, 5], dtype)
        rows[1][place, 3] = value
        with pytest.raises(ProbelineError, match="Rows broken have"):
            finite(batched(network, rows), names)
        with pytest.raises(ProbelineError, match="not finite"):
            trace_row(network, SCALER, [rows[1]])
        with pytest.raises(ProbelineError, match="not finite"):
            Stream(network, SCALER).push(rows[1])


@every
def test_state_does_not_grow(spec):
    stream, sizes = Stream(made(spec), SCALER), set()
    for x in draw([1, 500, 3], torch.float32):
        stream.push(x)
        sizes.add(sum(part.untyped_storage().nbytes() for part in stream.state))
        assert not any(part.requires_grad for part in stream.state)
    assert len(sizes) == 1


@eight
def test_a_huge_first_token_counts_as_one_three_times_the_usual(spec):
    network, (row,) = made(spec).double(), draw([40])
    sink, modest = row.clone(), row.clone()
    sink[0] *= 140
    z = sink[0] * SCALER.scale + SCALER.shift
    modest[0] = (3 * z / z.square().mean().sqrt() - SCALER.shift) / SCALER.scale
    close(batched(network, [sink]), batched(network, [modest]))


def test_the_gated_bipolar_penalty():
    network = made("gated-bipolar", hidden=6, gates=4, l1=0.3, ortho=0.7).double()
    wanted = 0
    for seed in range(2):
        weights = {key: value[seed] for key, value in network.named_parameters() if key.endswith("weight")}
        project = weights["project.weight"]
        wanted += 0.3 * sum(each.abs().sum() for each in weights.values())
        wanted += 0.7 * torch.linalg.matrix_norm(project.T @ project - torch.eye(6)) ** 2
    close(network.penalty(), wanted)
    assert made("rolling").penalty() == 0


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("transformer", {}, "no architecture"),
        ("linear:rolling", {}, "cannot be scored"),
        ("rolling:max", {}, "cannot be scored"),
        ("linear", {"heads": 2}, "no option"),
        *(("rolling", {"heads": bad}, "option heads") for bad in (0, 2.5, np.inf, np.nan, 1e12, "3")),
        *(("ema", {"alpha": bad}, "option alpha") for bad in (0, 1.5, np.nan)),
        *(("gated-bipolar", {"l1": bad}, "option l1") for bad in (-1, np.nan, np.inf)),
    ],
)
def test_bad_specifications_are_refused(spec, options, message):
    with pytest.raises(ProbelineError, match=message):
        build(spec, [0], WIDTH, options)


def test_empty_or_misshapen_input_is_refused():
    network = made("rolling")
    with pytest.raises(ProbelineError, match="no tokens"):
        trace_row(network, SCALER, [])
    with pytest.raises(ProbelineError, match="Rows 1 "):
        finite(batched(network, draw([2, 0], torch.float32)), rows_for_arrays(2))
    for shape in [(0, WIDTH), (3, WIDTH + 1), (1, 3, WIDTH)]:
        with pytest.raises(ProbelineError, match="Push"):
            Stream(network, SCALER).push(torch.zeros(shape))
