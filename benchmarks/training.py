"""Training, against probelab. Our clock includes reading the store; probelab's input is already in memory."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from probelab import probes

import probeline
from benchmarks.common import DEVICE, for_probelab, generated, limit, logits, seconds, split, stored, table
from probeline import metrics
from probeline.architectures import build
from probeline.training import thresholds
from probeline.training.excerpts import whole_rows
from probeline.training.loop import train_network
from probeline.training.recipes import FAST, PAPER
from probeline.training.tokenset import TokenSet, fit_scaler

HIDDEN = 128
PEERS = {
    "rolling": probes.RollingAttention,
    "attention": probes.SoftAttention,
    "multimax": probes.MultiMax,
    "gated-bipolar": probes.GatedBipolar,
}
ONE_EPOCH = replace(FAST, epochs=1, fewest_steps=0)
SHAPES = [(576, "long"), (576, "mixed"), (4096, "short"), (4096, "mixed"), (8192, "short"), (8192, "long")]


def error(values, store, threshold):
    costs = thresholds.costs_of(store.rows, metrics.ErrorWeights())
    return metrics.weighted_error(values >= threshold, thresholds.labels_of(store.rows), costs)


def peer_logits(peer, store):
    with torch.no_grad():
        return peer.predict_logits(for_probelab(store)[0]).float().cpu().numpy()


def one_fit(store, **options):
    made, test = [], split(store, "test")
    took = seconds(lambda: made.append(probeline.train(store, **{"recipe_options": {"augment": 0}} | options)))
    return took, error(logits(made[0], test), test, made[0].threshold)


def whole_fits(store):
    train, validation, test = (split(store, name) for name in ("train", "validation", "test"))
    given, times, errors = for_probelab(train), [], []
    costs = thresholds.costs_of(validation.rows, metrics.ErrorWeights())
    for seed in range(3):
        peer = probes.RollingAttention(seed=seed)
        times.append(seconds(partial(peer.fit, *given)))
        cut, _ = metrics.best_threshold(peer_logits(peer, validation), thresholds.labels_of(validation.rows), costs)
        errors.append(error(peer_logits(peer, test), test, cut))
    yield "probelab, one default fit (mean of 3)", f"{np.mean(times):.1f}", "1x", f"{np.mean(errors):.2%}"
    for recipe, seeds in (("fast", 20), ("robust", 4)):
        took, wrong = np.mean([one_fit(store, recipe=recipe, seeds=seeds, seed=seed) for seed in range(3)], 0)
        yield (
            f"{recipe}, {seeds} seeds (mean of 3)",
            f"{took:.1f}",
            f"{np.mean(times) * seeds / took:.1f}x",
            f"{wrong:.2%}",
        )
        if recipe == "fast":
            fast = took * 100 / seeds
    tokens = TokenSet(whole_rows(train), fit_scaler(train), DEVICE)
    network = build("rolling", range(10), tokens.width).to(DEVICE)
    paper = seconds(lambda: train_network(network, tokens, replace(PAPER, epochs=2), 0)) / 2 * PAPER.epochs * 10
    yield "paper, 100 seeds (from 2 steps of 10 seeds)", f"{paper:,.0f}", f"{paper / fast:.0f} times fast's time", ""


def epoch(name, store, arch):
    given, tokens = for_probelab(store), TokenSet(whole_rows(store), fit_scaler(store), DEVICE)
    network = build(arch, [0], tokens.width, {"hidden": HIDDEN}).to(DEVICE)
    # probelab trains on four fifths of the rows, and only scores the rest. So its time is, if anything, too short.
    theirs = seconds(lambda: PEERS[arch](n_epochs=1, seed=0).fit(*given), 4)
    ours = seconds(lambda: train_network(network, tokens, ONE_EPOCH, 0), 4)
    least = 4 * store.lengths.sum() * tokens.width * HIDDEN / limit()
    return arch, name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}x", f"{least / ours:.0%}"


def epochs(store):
    yield from (epoch("the training rows", split(store, "train"), arch) for arch in PEERS)
    for width, shape in SHAPES:
        yield epoch(f"width {width:,}, {shape}", generated(width, shape, 60_000_000 // width), "rolling")


def main(data=None):
    store = stored(data or generated(576, "short", 375_000))
    train = split(store, "train")
    title = f"Whole fits, on {len(train):,} rows of {train.lengths.sum():,} tokens"
    table(title, ["work", "seconds", "per seed", "weighted test error"], whole_fits(store))
    header = ["architecture", "input", "probelab, s", "probeline, s", "ratio", "of the limit"]
    table(f"One epoch, one seed, hidden width {HIDDEN}", header, epochs(store))


if __name__ == "__main__":
    main(*sys.argv[1:])
