"""Extraction, against loops over plain transformers. Loading the model is left out on every side."""

import sys
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import probeline
from benchmarks.common import DEVICE, DTYPE, MODEL, SCRATCH, limit, seconds, table
from probeline.activations.store.store import is_store
from probeline.data import read_rows
from probeline.demo.rows import demo_rows

ROWS, BATCH, LAYER, WINDOW = 256, 16, 15, 1024


@torch.inference_mode()
def loop(model, tokenizer, texts, tuned):
    """Plain: whole model, float32, file order. Tuned: sorted by length, cut at the layer, in the faster dtype."""
    ids = tokenizer.apply_chat_template(
        [[{"role": "user", "content": text}] for text in texts], add_generation_prompt=True
    )["input_ids"]
    ids = sorted(ids, key=len) if tuned else ids
    for at in range(0, len(ids), BATCH):
        batch = tokenizer.pad({"input_ids": ids[at : at + BATCH]}, return_tensors="pt").to(DEVICE)
        out = model(**batch, use_cache=False, output_hidden_states=not tuned)
        (out.last_hidden_state if tuned else out.hidden_states[LAYER])[batch["attention_mask"].bool()].cpu()


def ours(texts, name, **options):
    """Seconds to write a store, and the store."""
    probeline.extract([f"Load the model for {name}."], Path(SCRATCH.name, f"warm-{name}"), model=MODEL, **options)
    folder = Path(SCRATCH.name, name)
    return seconds(partial(probeline.extract, texts, folder, model=MODEL, **options)), probeline.Store.open(folder)


def short_rows(texts):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    whole = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(DEVICE)
    cut = AutoModel.from_pretrained(MODEL, dtype=DTYPE).to(DEVICE)
    cut.layers, cut.norm = cut.layers[:LAYER], torch.nn.Identity()
    loop(cut, tokenizer, texts[:BATCH], True)
    took, store = ours(texts, "short")
    times = {
        "plain loop (from a quarter of the rows)": 4 * seconds(partial(loop, whole, tokenizer, texts[::4], False)),
        "tuned loop": seconds(partial(loop, cut, tokenizer, texts, True)),
        "probeline": took,
    }
    read = store.lengths.sum()
    least = 2 * read * sum(each.numel() for each in cut.layers.parameters()) / limit()
    for name, each in times.items():
        yield name, f"{read / each:,.0f}", f"{each / took:.1f}x", f"{least / each:.0%}"


def long_rows(texts):
    text = "\n".join(texts) * 100
    for characters in (10_000, 40_000, 160_000):
        took, store = ours([text[:characters]], str(characters), window=WINDOW)
        yield f"{store.lengths[0]:,}", f"{took:.1f}", f"{store.lengths[0] / took:,.0f}"


def main(data=None):
    rows = probeline.Store.open(data).rows if is_store(data) else read_rows(data or demo_rows())
    texts = [row.text for row in rows if len(row.messages) == 1 and len(row.text) < 1500]
    texts = texts[:: max(1, len(texts) // ROWS)][:ROWS]
    header = ["method", "tokens read a second", "time against ours", "of the limit"]
    table(f"Extracting {len(texts)} short rows to layer {LAYER}", header, short_rows(texts))
    table(f"Extracting one long row, in windows of {WINDOW:,}", ["tokens", "seconds", "a second"], long_rows(texts))


if __name__ == "__main__":
    main(*sys.argv[1:])
