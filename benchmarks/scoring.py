"""Scoring stored activations, against probelab, and the time that a command takes to start."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from probelab import probes

import probeline
from benchmarks.common import SCRATCH, for_probelab, generated, limit, seconds, table
from probeline.architectures.built_in import Rolling
from probeline.training.recipes import FAST

CASES = [(width, shape, 100_000_000 // width) for width in (576, 4096, 8192) for shape in ("short", "long", "mixed")]
BRIEF = {"epochs": 1, "fewest_steps": 0}


def compared(width, shape, tokens):
    store, small = generated(width, shape, tokens), generated(width, "short", 4000)
    given, peer = for_probelab(store)[0], probes.RollingAttention(n_epochs=1, seed=0).fit(*for_probelab(small))
    count = store.lengths.sum()
    with torch.no_grad():
        theirs = seconds(partial(peer.predict_logits, given), 2)
    fast, default = (
        seconds(partial(probeline.score, probeline.train(small, recipe=recipe, recipe_options=BRIEF), store), 3)
        for recipe in ("fast", "robust")
    )
    rates = (f"{count / each:,.0f}" for each in (theirs, fast))
    share = 2 * count * width * FAST.members * Rolling.slim["hidden"] / limit() / fast
    return f"{width:,}", shape, *rates, f"{theirs / fast:.1f}x", f"{share:.0%}", f"{theirs / default:.1f}x"


def starts():
    store, probe = generated(576, "short", 4000), Path(SCRATCH.name, "small.probe")
    probeline.train(store, recipe_options=BRIEF).save(probe)
    lines = {
        "`probeline --help`": ["-m", "probeline", "--help"],
        "`probeline score` on a small store": ["-m", "probeline", "score", probe, store.shards.folder.parent],
        "`import torch` alone": ["-c", "import torch"],
    }
    for name, line in lines.items():
        run = partial(subprocess.run, [sys.executable, *line], capture_output=True, check=True)
        yield name, f"{seconds(run, 3):.2f}"


def main():
    header = ["width", "rows", "probelab", "`fast`", "ratio", "of the limit", "ratio, default"]
    table("Scoring, in tokens a second", header, (compared(*case) for case in CASES))
    table("Starting", ["command", "seconds"], starts())


if __name__ == "__main__":
    main()
