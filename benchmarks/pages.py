"""How long the page of a very long row takes to write, to open and to use, in Chromium.

A page's cost does not depend on the model, so the activations are random and narrow.
"""

import random
import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from playwright.sync_api import sync_playwright

import probeline
from probeline.activations.source import Source
from probeline.activations.store.shards import Piece
from probeline.activations.store.store import Store, open_for_writing
from probeline.activations.tokens import ROLES
from probeline.data import Message, Row
from probeline.demo.rows import demo_rows

TOKENS, WIDTH, REPEATS = 100_000, 8, 3
# Two frames after the first token has its colour, it is on the screen.
PAINTED = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  while (!document.querySelector("#text p span")) await frame();
  await frame(); await frame();
}"""


def texts():
    rng = random.Random(0)
    words = [" " + word for row in demo_rows() for word in row.get("text", "").split()]
    prose = ["\n" if rng.random() < 0.01 else word for word in rng.choices(words, k=TOKENS)]
    dense = [chr(rng.randrange(0x4E00, 0x5600)) if rng.random() < 0.98 else "👩‍🔬" for _ in range(TOKENS)]
    return {"English": prose, "CJK and emoji, no line breaks": dense}


def long_store(folder, tokens, layers):
    row, source = Row("long", (Message("user", "".join(tokens)),)), Source(model=None, layers=tuple(range(layers)))
    ends = np.cumsum([len(token) for token in tokens])
    table = np.zeros((len(tokens), 5), np.int32)
    table[:, 1], table[1:, 3], table[:, 4] = ROLES.index("user"), ends[:-1], ends
    hidden = torch.randn(layers, len(tokens), WIDTH, generator=torch.Generator().manual_seed(0))
    with open_for_writing(folder, source, [row]) as shards:
        shards.write(iter([Piece(row.key, 0, len(tokens), hidden, table)]))
    return Store.open(folder)


def probes(arch, layers):
    labels = np.arange(60) % 2
    arrays = np.random.default_rng(0).normal(size=(60, 12, WIDTH)) + labels[:, None, None] - 0.5
    probe = probeline.train(arrays, labels, arch=arch, seeds=1, recipe="fast")
    sources = [Source(model=None, layers=(layer,)) for layer in range(layers)]
    return [replace(probe, record=replace(probe.record, source=source)) for source in sources]


def in_browser(browser, path):
    """Seconds to open the page, the CPU seconds of all browser processes meanwhile, and a jump's seconds."""
    tab, session = browser.new_page(offline=True), browser.new_browser_cdp_session()

    def spent():
        return {each["id"]: each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"]}

    before, start = spent(), time.perf_counter()
    tab.goto(path.as_uri())
    tab.evaluate(PAINTED)
    opening = time.perf_counter() - start
    cpu = sum(seconds - before.get(process, 0) for process, seconds in spent().items())
    start = time.perf_counter()
    tab.evaluate(f"goTo({TOKENS - 1})")
    tab.evaluate(PAINTED)
    jumping = time.perf_counter() - start
    tab.close()
    return opening, cpu, jumping


def main():
    print(
        f"| a row of {TOKENS:,} tokens | probes | page | score and write | open (target 2 s) | its CPU | jump to end |"
    )
    print("| --- " * 7 + "|")
    cases = [("rolling", probes("rolling", 1)), ("20 linear", probes("linear", 20))]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for name, tokens in texts().items():
            for kind, some in cases:
                with TemporaryDirectory() as folder:
                    store, page = long_store(Path(folder, "store"), tokens, len(some)), Path(folder, "row-1.html")
                    start = time.perf_counter()
                    probeline.show(some, store, folder)
                    written = time.perf_counter() - start
                    runs = [in_browser(browser, page) for _ in range(REPEATS)]
                    times = " | ".join(f"{statistics.median(each):.2f} s" for each in zip(*runs, strict=True))
                    print(f"| {name} | {kind} | {page.stat().st_size / 1e6:.1f} MB | {written:.2f} s | {times} |")


if __name__ == "__main__":
    main()
