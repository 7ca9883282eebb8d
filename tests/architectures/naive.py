"""Each architecture transcribed from its formula: float64, one seed, one row, token by token."""

import torch

OWN = {
    "linear": "mean",
    "ema": "ema",
    "mlp": "mean",
    "attention": "attention",
    "multimax": "multimax",
    "rolling": "rolling",
    "weighted-multimax": "multimax",
    "gated-bipolar": "multimax",
}
PAIRED = ("attention", "rolling")
SWAPPED = [
    f"{name}:{swap}"
    for name in OWN
    for swap in ("mean", "ema", "multimax", *(PAIRED if name in PAIRED else ()))
    if swap != OWN[name]
]
EVERY = [*OWN, *SWAPPED]


def token(name, p, x):
    """One token's attention logits, if any, and its values."""
    if name in ("linear", "ema"):
        return None, p["probe.weight"] @ x
    if name == "gated-bipolar":
        x = (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()
    y = p["second.weight"] @ (p["first.weight"] @ x + p["first.bias"]).clamp(min=0) + p["second.bias"]
    if name == "mlp":
        return None, y
    if name == "gated-bipolar":
        g = (p["project.weight"] @ y) * torch.log(1 + torch.exp(p["gate.weight"] @ y))
        return None, torch.cat([g, -g])
    if name in PAIRED:
        q, v = p["heads.weight"].chunk(2)
        return q @ y, v @ y
    return None, p["heads.weight"] @ y


def attend(logits, values):
    return (torch.stack(logits).softmax(0) * torch.stack(values)).sum(0)


def pool(how, logits, values, window=10, alpha=0.5):
    if how == "mean":
        return sum(values) / len(values)
    if how == "attention":
        return attend(logits, values)
    offers = list(values)
    if how == "ema":
        average = 0
        for j, value in enumerate(values):
            offers[j] = average = alpha * value + (1 - alpha) * average
    if how == "rolling":
        spans = [slice(max(0, t + 1 - window), t + 1) for t in range(len(values))]
        offers = [attend(logits[span], values[span]) for span in spans]
    return torch.stack(offers).amax(0)


def logit(spec, network, seed, row, **options):
    name, _, swap = spec.partition(":")
    p = {key: value[seed].double() for key, value in network.named_parameters()}
    logits, values = zip(*(token(name, p, x) for x in row.double()), strict=True)
    pooled = pool(swap or OWN[name], logits, values, **options)
    if name == "weighted-multimax":
        pooled = p["mix"] * pooled
    if name == "gated-bipolar":
        pooled = p["out.weight"] @ pooled
    return pooled.sum() + p["bias"]


def scaled(scaler, row):
    z = row.double() * scaler.scale.double() + scaler.shift.double()
    return torch.stack([each / max(1, each.square().mean().sqrt() / 3) for each in z])
