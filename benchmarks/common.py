"""Inputs, clocks and tables for the benchmarks."""

import functools
import platform
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import probeline
from probeline._util.hardware import fast_dtype, has_onednn, onednn_linear, pick_device
from probeline._util.options import ComputeConfig
from probeline.activations.config import ActivationConfig
from probeline.activations.dataset import open_data, source_of
from probeline.data import Columns, prepare_splits

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICE = pick_device()
DTYPE = fast_dtype(DEVICE)
SCRATCH = TemporaryDirectory(prefix="probeline-bench-")


def seconds(work, repeats=1):
    """The shortest of `repeats` runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def limit():
    """Floating-point operations a second in a large matrix product, by the fastest route."""
    x, weight = torch.randn(2, 2048, 2048, device=DEVICE).to(DTYPE)
    routes = [torch.nn.functional.linear, *([onednn_linear] if has_onednn(x) else [])]
    return 2 * 2048**3 / min(seconds(functools.partial(route, x, weight), 4) for route in routes)


def machine():
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    return (
        f"{name or platform.machine()}, {torch.get_num_threads()} threads, {DTYPE}, torch {torch.__version__}. "
        f"Matrix-product limit: {limit() / 1e9:,.0f} GFLOP/s."
    )


def table(title, header, rows):
    """Print Markdown, row by row as each is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def lengths(shape, tokens):
    """Row lengths that add up to about `tokens`. In a mix, half of the tokens lie in long rows."""
    random = np.random.default_rng(0)
    if shape == "mixed":
        return random.permutation(np.concatenate([lengths("short", tokens // 2), lengths("long", tokens // 2)]))
    if shape == "long":
        return random.integers(2500, 3500, max(4, tokens // 3000))
    return random.lognormal(4.25, 0.7, tokens // 90).astype(int) + 8


def generated(width, shape, tokens):
    """A store of noise, in which a positive row has five tokens that lean one way."""
    random, sizes = torch.Generator().manual_seed(0), lengths(shape, tokens).tolist()
    rows = torch.randn(sum(sizes), width, generator=random).to(DTYPE).split(sizes)
    for row in rows[1::2]:
        row[3:8, :16] += 1
    folder = Path(SCRATCH.name, f"{width}-{shape}-{tokens}")
    return probeline.import_activations(list(rows), folder, labels=np.arange(len(rows)) % 2)


def stored(data, model=MODEL):
    """The activations of a file of rows or of a store, with splits."""
    with open_data(data, Columns(), "required") as given:
        source = source_of(given, ActivationConfig(model=None if given.store else model), ComputeConfig())
        return given.stored(prepare_splits(given.rows), source, ComputeConfig())


def split(store, name):
    return store.select([row for row in store.rows if row.split == name])


def logits(probe, store):
    return np.array([each.logit for each in probeline.score(probe, store)])


def for_probelab(store):
    """Its input and labels, in memory, in the dtype that this hardware is faster at."""
    from probelab import Activations

    x = torch.cat([store.activations(at) for at in range(len(store))]).to(DEVICE, DTYPE)
    offsets = torch.tensor([0, *store.lengths.cumsum()])
    return Activations.from_flat(x, offsets), [row.label for row in store.rows]
