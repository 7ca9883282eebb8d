"""What a probe loses on a LoRA of its model, and on a copy with rounded weights. It takes a few minutes.

A folder as the argument keeps the models and activations for the next run.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import probeline
from benchmarks.common import DTYPE, MODEL, SCRATCH, logits, split, table
from probeline.data import filler
from probeline.demo.rows import demo_rows
from probeline.metrics import auroc
from probeline.training.tokenset import fit_scaler


def lora(folder, steps, rate):
    """Rank 8 on every projection, trained on the bundled filler paragraphs as replies, four to a step."""
    torch.manual_seed(0)
    tokenizer, paragraphs = AutoTokenizer.from_pretrained(MODEL), filler.paragraphs()
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=DTYPE)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], rate)
    for step in range(steps):
        replies = [paragraphs[at] for at in torch.randint(len(paragraphs), (4,))]
        chats = [[{"role": "user", "content": "Go on."}, {"role": "assistant", "content": each}] for each in replies]
        batch = tokenizer.apply_chat_template(chats, padding=True, truncation=True, max_length=96, return_tensors="pt")
        loss = model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        print(f"step {step}: loss {loss.item():.2f}", file=sys.stderr)
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def rounded(folder, bits):
    """Each block's matrices rounded to the nearest of 2**bits levels in groups of 64, and saved as floats."""
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    for weight in (each for each in model.model.layers.parameters() if each.ndim == 2):
        groups = weight.float().view(-1, 64)
        low, high = groups.aminmax(dim=1, keepdim=True)
        step = (high - low) / (2**bits - 1)
        weight.copy_((((groups - low) / step).round() * step + low).view_as(weight))
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return folder


def line(name, probe, moved, store, base):
    """Thresholds and the refitted scaling come from validation rows. Everything else is measured on test rows."""
    test, validation = split(store, "test"), split(store, "validation")
    positive, found = np.array([row.label == 1 for row in test.rows]), logits(moved, test)
    refitted = replace(moved, scaler=fit_scaler(validation))
    mistakes = [
        f"{(found[positive] < at).sum()}, {(found[~positive] >= at).sum()}" for at in (probe.threshold, moved.threshold)
    ]
    ranking = [auroc(logits(each, validation), [row.label for row in validation.rows]) for each in (moved, refitted)]
    correlation = np.corrcoef(found, logits(probe, split(base, "test")))[0, 1]
    return (
        name,
        f"{100 * auroc(found, positive):.1f}",
        f"{correlation:.3f}",
        *mistakes,
        ", ".join(f"{100 * each:.1f}" for each in ranking),
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else SCRATCH.name)
    rows = [row for row in demo_rows() if row["dataset"].startswith("short")]
    base = probeline.extract(rows, folder / "base.store", model=MODEL)
    probe = probeline.train(base, recipe_options={"augment": 0})
    lines = [line("its own", probe, probe, base, base)]
    for name, make in {"lora": lambda place: lora(place, 30, 1e-3), "int4": lambda place: rounded(place, 4)}.items():
        model = str(folder / name if (folder / name).exists() else make(folder / name))
        store = probeline.extract(rows, folder / f"{name}.store", model=model)
        lines.append(line(name, probe, probeline.calibrate(probe, store, model=model), store, base))
    labels = [row.label for row in split(base, "test").rows]
    header = ["model", "AUROC", "correlation", "misses, false alarms at the old threshold", "at the new threshold"]
    table(
        f"{sum(labels)} positives and {labels.count(0)} negatives",
        [*header, "validation AUROC: kept, refitted scaling"],
        lines,
    )
