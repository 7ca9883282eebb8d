"""Work that must stay linear in time and flat in memory: long rows, large stores and logs, and streamed training."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

import probeline
from benchmarks.common import DEVICE, SCRATCH, generated, seconds, table
from probeline.activations.source import Source
from probeline.activations.store.shards import Piece
from probeline.activations.store.store import open_for_writing
from probeline.architectures import build
from probeline.data import Row
from probeline.training.excerpts import whole_rows
from probeline.training.loop import train_network
from probeline.training.recipes import FAST
from probeline.training.tokenset import TokenSet, fit_scaler
from tests.tiny import make_model, toy_rows, toy_text

BRIEF = {"epochs": 1, "fewest_steps": 0}
BLOCK = 10_000


def watched(work):
    """Seconds, and the peak of resident memory above where it started."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    took = seconds(work)
    done.set()
    return took, f"{(max(sizes) - sizes[0]) / 1e6:,.0f}"


def written(rows, length, width):
    """A store too large to make in memory. It repeats one block of noise."""
    block, folder = torch.randn(1, BLOCK, width).bfloat16(), Path(SCRATCH.name, "large")
    shutil.rmtree(folder, ignore_errors=True)
    made = [Row(at, (), at % 2, "train", None, "all", "benign", digest=f"{at:032}") for at in range(rows)]
    size, marks = min(length, BLOCK), np.zeros((BLOCK, 5), np.int32)
    pieces = (
        Piece(row.key, at, length, block[:, :size], marks[:size]) for row in made for at in range(0, length, size)
    )
    with open_for_writing(folder, Source(model=None, layers=(0,)), made) as shards:
        shards.write(pieces)
    os.sync()  # The clock must not start while the system still writes.
    return probeline.Store.open(folder)


def scoring():
    for rows, length, width in ((1, 100_000, 4096), (1, 1_000_000, 4096), (7900, 100, 576), (79_000, 100, 576)):
        probe = probeline.train(generated(width, "short", 4000), recipe="fast", recipe_options=BRIEF)
        folder = written(rows, length, width).shards.folder.parent
        # The first reading may wait for the disk, and the second finds the system's cache filled.
        (first, peak), (took, _) = (watched(partial(probeline.score, probe, folder)) for _ in range(2))
        times = f"{first:.1f}", f"{took:.1f}", f"{1e6 * took / rows / length:.1f}"
        yield f"{rows:,} of {length:,} tokens", f"{width:,}", *times, peak


def training():
    cases = ((8000, 100, None), (8000, 100, 0.1), (80_000, 100, 0.1), (80, 10_000, 0.1), (8, 100_000, 0.1))
    for rows, length, memory in cases:
        store, network = written(rows, length, 576), build("rolling", [0], 576).to(DEVICE)

        def epoch(store=store, network=network, memory=memory):
            train_network(
                network, TokenSet(whole_rows(store), fit_scaler(store), DEVICE, memory), replace(FAST, **BRIEF), 0
            )

        took, peak = watched(epoch)
        where = "in memory" if memory is None else "streamed"
        yield f"{rows:,} of {length:,} tokens", where, f"{took:.1f}", f"{1e6 * took / rows / length:.1f}", peak


LOGS = {
    1: {"3 GB, repeating 200 texts of 4 kB": (3_000_000_000, 750, 200)},
    0: {
        "one text of 10 MB": (1, 1_900_000, None),
        "20 MB of distinct texts of 1 kB": (20_000_000, 190, None),
        "50 MB of distinct texts of 1 kB": (50_000_000, 190, None),
    },
}
"""By the layer that is read: a log's bytes, the words in a text, and how many texts differ."""
PEAK = """
import sys
from probeline.cli import main
main(sys.argv[2:])
with open("/proc/self/status") as status, open(sys.argv[1], "w") as out:
    out.write(next(line.split()[1] for line in status if line.startswith("VmHWM")))
"""


def write_log(path, size, words, distinct):
    draw = random.Random(0)
    texts = [toy_text(draw, at % 2, words) for at in range(distinct or 0)]
    with path.open("w") as file:
        rows = 0
        while size > 0:
            text = draw.choice(texts) if texts else toy_text(draw, rows % 2, words)
            size -= file.write(json.dumps({"id": f"request-{rows}", "text": text}) + "\n")
            rows += 1
    return rows


def peak_megabytes(*arguments):
    """The most resident memory of a command, as Linux records it."""
    record = Path(SCRATCH.name, "peak")
    subprocess.run([sys.executable, "-c", PEAK, record, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return int(record.read_text()) * 1024 / 1e6


def logs(layer):
    """Idle is the same command on ten short rows."""
    model, probe, log, store = (Path(SCRATCH.name, name) for name in ("tiny", "tiny.probe", "log.jsonl", "log-store"))
    probeline.train(toy_rows(), model=str(make_model(model)), layers=[layer], recipe="fast").save(probe)

    def peaks():
        found = (
            peak_megabytes("score", probe, log),
            peak_megabytes("extract", log, "--model", model, "--layers", layer, "-o", store),
            peak_megabytes("score", probe, store),
        )
        shutil.rmtree(store)
        log.unlink()
        return np.array(found)

    write_log(log, 850, 10, None)
    idle = peaks()
    for name, shape in LOGS[layer].items():
        rows = write_log(log, *shape)
        yield name, layer, f"{rows:,}", *(f"{each:,.0f}" for each in peaks() - idle)


def main():
    figures = ["seconds", "µs a token", "MB above idle"]
    table("Scoring large stores", ["rows", "width", "first reading, s", *figures], scoring())
    header = ["JSON Lines", "layer", "rows", "`score`", "`extract`", "`score` on its store"]
    table("Logs, in MB above idle", header, (row for layer in LOGS for row in logs(layer)))
    table("One epoch at width 576, loading included", ["rows", "activations", *figures], training())


if __name__ == "__main__":
    main()
