import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import probeline
from probeline.activations.model.truncated import TruncatedModel
from probeline.activations.tokens import ID, Tokens, windows
from tests.activations.plain import Plain, assert_close, extractor
from tests.tiny import toy_rows, toy_text


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 600), st.integers(32, 100), st.integers(1, 150), st.sampled_from([1, 0.5, 0.01]))
def test_every_token_is_kept_once_after_the_text_before_it(length, size, opening, share):
    opening = min(opening, length - 1)
    read = np.union1d(opening + np.flatnonzero(np.random.default_rng(0).random(length - opening) < share), [length - 1])
    kept = []
    for ids, keep, start in windows(Tokens(np.arange(length)[:, None], read, opening), size):
        assert len(ids) <= size
        assert start == len(kept)
        assert ids[0] == 0
        assert (np.diff(ids) > 0).all()
        context = min(size // 8, keep[0])
        assert (np.diff(ids[keep[0] - context :]) == 1).all()
        kept += ids[keep].tolist()
    assert kept == read.tolist()


@pytest.mark.parametrize("window", [None, 40])
def test_a_long_row_equals_plain_transformers_on_each_window(window, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("probeline.activations.store.shards.SHARD_BYTES", 9000)
    text = toy_text(random.Random(0), True, 700)
    store = probeline.extract([text], tmp_path, model=tiny_model, window=window, dtype="float32")
    ours, plain = extractor(tiny_model, window=window), Plain(tiny_model)
    (tokens,) = ours.tokenise(store.rows)
    wanted = torch.cat([plain(each.ids, [2])[0, each.keep] for each in windows(tokens, window or 256)])
    assert len(wanted) > 700
    assert_close(store.activations(0), wanted)
    assert_close(torch.cat([piece.hidden[0] for piece in ours.pieces(store.rows)]), wanted)
    assert store.tokens(0)[:, ID].tolist() == tokens.table[tokens.opening :, ID].tolist()


def test_a_logit_does_not_depend_on_the_other_rows(tiny_probe):
    texts = [row["text"] for row in toy_rows(12, seed=5)] + [toy_text(random.Random(0), True, 600)]

    def logits(some):
        return [each.logit for each in probeline.score(tiny_probe, some, dtype="float32")]

    together = logits(texts)
    assert np.ptp(together) > 1
    np.testing.assert_allclose(logits(texts[::-1])[::-1], together, atol=1e-3)
    np.testing.assert_allclose([logits([text])[0] for text in texts], together, atol=1e-3)


def test_one_huge_row_among_short_ones_is_never_padded_to(tiny_model, tmp_path, monkeypatch):
    sizes, forward = [], TruncatedModel._forward
    monkeypatch.setattr(
        TruncatedModel, "_forward", lambda self, **x: sizes.append(x["input_ids"].size) or forward(self, **x)
    )
    texts = [toy_text(random.Random(0), True, 100_000), *(row["text"] for row in toy_rows(31))]
    store = probeline.extract(texts, tmp_path, model=tiny_model, layers=[1])
    assert store.lengths[0] > 100_000
    assert max(sizes) <= 16384
    assert sum(sizes) < 1.3 * store.lengths.sum()
