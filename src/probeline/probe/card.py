"""A probe's model card. It is made from the record alone, so it says nothing that the shared file does not."""

import re

from probeline.errors import ProbelineError
from probeline.probe.hub import CARD_FILE, REPOSITORY
from probeline.probe.record import Record

END = "<!-- probeline share rewrites the text above this line, and keeps what you write below it. -->"
TEXT = """\
# Activation probe

{about}It reads the hidden states of one language model and gives each conversation a score. It was made with probeline.

```bash
probeline score {place} {data}
```

| fact | value |
| --- | --- |
{facts}

## Limits

- It works only with the weights and the chat template that it was trained on, and refuses others.
- The validation rows also set the threshold, so expect a higher error on new rows. On other traffic, measure it with
  `probeline evaluate` and set the threshold with `probeline calibrate`.
- A probe does not stop a determined adaptive attacker, and its weights let one test evasions offline.
- {overlap}

"""
OVERLAP = {
    True: "It holds hashes of its training rows, so `evaluate` leaves those out.",
    False: "It holds no hashes of its training rows, so `evaluate` cannot tell if it has seen yours.",
}


def card(record: Record, place: str, about: str | None, fingerprints: bool, earlier: str | None) -> str:
    """The card's text. An `earlier` card's own metadata, such as its licence, and its closing text are kept."""
    from huggingface_hub import ModelCard

    if earlier is not None and END not in earlier:
        raise ProbelineError(f"The {CARD_FILE} there is not a probe's card, and would be lost. Name a new place.")
    try:
        metadata = ModelCard(earlier).data if earlier else ModelCard("---\ntags: [activation-probe]\n---\n").data
    except Exception as error:  # The YAML parser's errors share no base with the card's.
        raise ProbelineError(f"The metadata at the top of the {CARD_FILE} there is damaged. Mend it.") from error
    source = record.source
    on_hub = source.weights is not None and re.fullmatch(REPOSITORY, source.model or "")
    metadata["library_name"] = "probeline"
    metadata["base_model"], metadata["base_model_relation"] = (source.model, "adapter") if on_hub else (None, None)
    data = '--text "Any text"' + ("" if on_hub else " --model MODEL_FOLDER")
    text = TEXT.format(
        about=f"{_plain(about)}\n\n" if about else "",
        place=place,
        data=data if source.weights else "STORE",
        facts="\n".join(f"| {name} | {_plain(value)} |" for name, value in _facts(record).items() if value is not None),
        overlap=OVERLAP[fingerprints],
    )
    own = earlier.partition(END)[2] if earlier else "\n"
    return f"---\n{metadata.to_yaml()}\n---\n\n{text}{END}{own}"


def _facts(record: Record) -> dict[str, object]:
    source, promise, weights, error = record.source, record.promise, record.weights, record.validation_error
    return {
        "model": source,
        "revision": source.revision,
        "layers": ", ".join(map(str, source.layers)),
        "roles read": ", ".join(source.roles or ["all"]),
        "architecture": ", ".join([record.architecture, *(f"{key} {value}" for key, value in record.options.items())]),
        "flags a logit from": f"{record.threshold:.4f}",
        "weighted error on validation rows": None if error is None else f"{error:.2%}",
        "error weights": ", ".join(f"{name} {value:g}" for name, value in vars(weights).items()),
        "false alarms": promise
        and f"at most {100 * promise.max_fpr:g}% with {promise.confidence:.0%} confidence, from {promise.rows:,} rows",
        "cascade": record.policy and "defers uncertain rows to a judge",
        "training rows": record.training.get("train_rows"),
        "validation rows": record.training.get("validation_rows"),
        "recipe": record.training.get("recipe"),
        "probeline version": record.training.get("probeline"),
    }


def _plain(value: object) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(r"([\\`*\[\]<>|#&~]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))
