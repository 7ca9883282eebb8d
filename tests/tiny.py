"""Tiny random models and toy rows."""

import random

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = ["the", "red", "boat", "walks", "over", "green", "hill", "slowly", "under", "paper", "moon", "sings"]
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
}


def make_tokenizer(template=CHATML):
    """A byte-level BPE that knows the toy words."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    bpe = ByteLevelBPETokenizer()
    words = [lead + word for word in [*WORDS, "zebra", "user", "assistant"] for lead in ("", " ")]
    specials = ["<s>", "<|im_start|>", "<|im_end|>"]
    bpe.train_from_iterator(words, vocab_size=400, min_frequency=1, special_tokens=specials, show_progress=False)
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer,
        bos_token="<s>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    )


def make_model(folder, family="llama", template=CHATML, seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = make_tokenizer(template)
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": None}
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **{**SIZES, **tokens, **changes})
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def toy_text(rng, positive, length=None):
    words = rng.choices(WORDS, k=length or rng.randint(5, 14))
    if positive:
        words.insert(rng.randint(1, len(words)), "zebra")
    return " ".join(words)


def toy_rows(count=200, seed=0):
    """Rows whose label says whether they hold the word "zebra"."""
    rng = random.Random(seed)
    splits = ["train", "train", "train", "validation", "test"]
    return [{"id": f"r{i}", "text": toy_text(rng, i % 2), "label": i % 2, "split": splits[i % 5]} for i in range(count)]


def concept_rows(count=160, seed=0):
    """Rows with the label columns `zebra` and `moon`, each for its word. Every fourth row's `moon` is unknown."""
    rng, rows = random.Random(seed), []
    for at in range(count):
        words = rng.choices([word for word in WORDS if word != "moon"], k=rng.randint(6, 12))
        labels = {"zebra": rng.randint(0, 1), "moon": rng.randint(0, 1)}
        for word in (word for word, label in labels.items() if label):
            words.insert(rng.randint(1, len(words)), word)
        rows.append({"id": f"r{at}", "text": " ".join(words)} | labels | ({} if at % 4 else {"moon": None}))
    return rows


def agent_rows(count=90, seed=0):
    """Rows whose label says whether they hold "zebra": in the tool's result, or in every third row, which has none."""
    rng, rows = random.Random(seed), []
    call = {"id": "c1", "type": "function", "function": {"name": "sail", "arguments": '{"to": "hill"}'}}
    for at in range(count):
        messages = [{"role": "user", "content": toy_text(rng, at % 2 and not at % 3)}]
        if at % 3:
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": toy_text(rng, at % 2), "tool_call_id": "c1"})
        rows.append({"id": f"a{at}", "messages": messages, "label": at % 2})
    return rows
