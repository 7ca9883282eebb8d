from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from probeline import Store
from probeline.architectures import build
from probeline.nn.segments import Segments
from probeline.training import loop, tokenset
from probeline.training.excerpts import whole_rows
from probeline.training.loop import batches, loss
from probeline.training.recipes import FAST, PAPER, ROBUST
from probeline.training.tokenset import TokenSet, fit_scaler
from tests.training.made import WIDTH, needle_store

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(tokenset, "fast_dtype", lambda _: torch.float32)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return needle_store(tmp_path_factory.mktemp("needles"), 24)


def trained(store, recipe, arch="rolling", memory=None):
    scaler = fit_scaler(store)
    network = build(arch, [0, 1], len(scaler.scale))
    loop.train_network(network, TokenSet(whole_rows(store), scaler, CPU, memory), recipe, seed=0)
    return network


def assert_alike(ours, theirs, store):
    x, rows = fit_scaler(store)(store.activations(0).float()), Segments.of(store.lengths[:1])
    torch.testing.assert_close(ours(x, rows), theirs(x, rows), atol=2e-3, rtol=2e-3)


def test_the_papers_recipe_is_full_batch_adamw(store):
    assert (PAPER.seeds, PAPER.epochs) == (100, 1000)
    plain = build("rolling", [0, 1], WIDTH)
    optimiser = torch.optim.AdamW(plain.parameters(), lr=1e-4, weight_decay=3e-3, betas=(0.9, 0.999))
    x = fit_scaler(store)(torch.cat([store.activations(at) for at in range(len(store))]))
    labels = torch.tensor([[float(row.label)] * 2 for row in store.rows])
    for _ in range(30):
        optimiser.zero_grad()
        (2 * binary_cross_entropy_with_logits(plain(x, Segments.of(store.lengths)), labels)).backward()
        optimiser.step()
    assert_alike(trained(store, replace(PAPER, epochs=30)), plain, store)


@pytest.mark.parametrize("arch", ["rolling", "attention", "multimax"])
@pytest.mark.parametrize("memory", [None, 0])
def test_reading_a_long_row_twice_gives_the_plain_gradient(arch, memory, store, monkeypatch):
    recipe = replace(FAST, dropout=0, epochs=4, fewest_steps=0)
    plain = trained(store, recipe, arch)
    monkeypatch.setattr("probeline.training.loop.LONG_ROW", 15)
    assert_alike(trained(store, recipe, arch, memory), plain, store)


def test_streaming_from_disk_trains_the_same_probe(tiny_store):
    store, recipe = Store.open(tiny_store), replace(ROBUST, epochs=1, fewest_steps=0)
    assert_alike(trained(store, recipe, memory=0), trained(store, recipe), store)


@pytest.mark.parametrize("scale", [1, 3000])
def test_the_token_loss_equals_its_definition_row_by_row(scale):
    network, lengths, labels = build("rolling", [0], WIDTH), [3, 25, 1], torch.tensor([1.0, 0, 1])
    x = scale * torch.randn(29, WIDTH, generator=torch.Generator().manual_seed(0))
    wanted = 0
    for row, label in zip(x.split(lengths), labels, strict=True):
        logits = (network.active.local(network.token_scores(row)).sum(-1) + network.bias)[:, 0]
        each = binary_cross_entropy_with_logits(logits, label.expand_as(logits), reduction="none")
        wanted += logits.softmax(0) @ each
    both, one = (loss(network, network.token_scores(x), Segments.of(lengths), labels, each) for each in (ROBUST, FAST))
    torch.testing.assert_close(both - one, ROBUST.token_loss * wanted, atol=1e-3, rtol=1e-3)
    both.backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())


def test_an_epoch_holds_each_row_once_with_the_sets_in_proportion(store):
    order = batches(store.rows, 6, np.random.default_rng(0))
    epoch = [next(order) for _ in range(4)]
    assert sorted(np.concatenate(epoch)) == list(range(24))
    assert all(sum(store.rows[at].label for at in batch) == 3 for batch in epoch)


def test_deterministic_kernels_are_on_for_cuda_only_and_restored_after_an_error():
    with loop.deterministic(CPU):
        assert not torch.are_deterministic_algorithms_enabled()
    with pytest.raises(KeyError), loop.deterministic(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
        raise KeyError
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("arch", ["rolling", "attention", "multimax"])
def test_training_reads_no_uninitialised_memory_in_deterministic_mode(arch, store):
    recipe = replace(ROBUST, epochs=2, fewest_steps=0)
    with loop.deterministic(torch.device("cuda")):  # torch then fills new tensors with NaN, on a CPU too
        network = trained(store, recipe, arch)
    assert_alike(network, trained(store, recipe, arch), store)
