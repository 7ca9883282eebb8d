"""What a probe loses on a LoRA of its model, and on copies with rounded weights. It takes a few minutes."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.common import DTYPE, MODEL
from probeline.data import filler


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
