"""Writing a probe for others: with a model card, and without what is private."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from probeline._util import files, outputs
from probeline._util.errors import ProbelineError
from probeline._util.outputs import PROBE, check_outputs
from probeline._util.progress import log
from probeline.activations.source import Source
from probeline.probe import hub
from probeline.probe.config import ShareConfig
from probeline.probe.hub import CARD_FILE, REPOSITORY
from probeline.probe.record import ProbeRecord, record_facts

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
UNNAMED = "(unnamed: give its folder with --model)"
"""No Hub name can look like this, so it is never looked up there."""
PUBLIC_WORDS = ("probeline", "recipe")
"""The entries of a training record that are shared although they are text."""


def card(record: ProbeRecord, place: str, about: str | None, fingerprints: bool, earlier: str | None) -> str:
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
        facts="\n".join(f"| {name} | {_plain(value)} |" for name, value in record_facts(record).items()),
        overlap=OVERLAP[fingerprints],
    )
    own = earlier.partition(END)[2] if earlier else "\n"
    return f"---\n{metadata.to_yaml()}\n---\n\n{text}{END}{own}"


def _plain(value: object) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(r"([\\`*\[\]<>|#&~]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))


def share(
    record: ProbeRecord, serialise: Callable[[ProbeRecord, bool], bytes], place: files.PathLike, config: ShareConfig
) -> None:
    """Write a probe and its card to a folder, or upload them to an hf:// address.

    `serialise` gives the probe's file with another record, and with or without the hashes of its training rows.
    """
    address, shared = hub.address_in(place), _without_secrets(record, config)
    content = serialise(shared, config.keep_fingerprints)
    write_card = partial(card, shared, str(address or "THIS_FOLDER"), config.about, config.keep_fingerprints)
    if address is not None:
        hub.upload(address, content, write_card, config.public)
        return
    folder = Path(place)
    if config.public:
        raise ProbelineError(f"{folder} is a local folder. To publish on the Hub, name hf://owner/name.")
    card_path, probe_path = folder / hub.CARD_FILE, folder / hub.PROBE_FILE
    outputs.check_folder(folder, "a shared probe", earlier=card_path.exists(), names=[hub.PROBE_FILE])
    check_outputs((probe_path, PROBE), inputs=[record.source.model])
    files.write(
        card_path, write_card(card_path.read_text("utf-8", "replace") if card_path.exists() else None), private=False
    )
    files.write(probe_path, content, private=False)


def _without_secrets(record: ProbeRecord, config: ShareConfig) -> ProbeRecord:
    policy = record.policy
    if policy is not None:
        if policy.question is not None and not config.keep_prompt:
            log.warning("The judge's prompt is left out, as it may quote your rows. --keep-prompt keeps it.")
        question = policy.question if config.keep_prompt else None
        policy = replace(policy, question=question, llm=None if _is_path(policy.llm) else policy.llm)
    words = {name: record.training[name] for name in PUBLIC_WORDS if name in record.training}
    training = _numbers(record.training) | {name: word for name, word in words.items() if not _is_path(str(word))}
    if record.named_after_file:
        record = replace(record, name=None, named_after_file=False)
    return replace(record, source=_named(record.source, config.model_name), policy=policy, training=training)


def _named(source: Source, name: str | None) -> Source:
    if name is not None:
        if not re.fullmatch(hub.REPOSITORY, name, re.ASCII):
            raise ProbelineError(f"--model-name must be a name on the Hub, such as owner/name, not {name}.")
        return source if name == source.model else replace(source, model=name, revision=None)
    if not _is_path(source.model):
        return source
    log.warning("The model's local path is left out. If the model is on the Hub, name it with --model-name.")
    return replace(source, model=UNNAMED if source.weights else None)


def _is_path(name: str | None) -> bool:
    if name is None:
        return False
    if re.fullmatch(hub.REPOSITORY, name):
        return Path(name).exists()
    return bool(re.search(r"[/\\]", name))


def _numbers(facts: Mapping[Any, Any]) -> dict[Any, Any]:
    """Numbers, and tables of them by layer. Anything else may hold a path or a user's text."""

    def numeric(value: Any) -> bool:
        if isinstance(value, Mapping):
            return all(str(key).isdigit() and numeric(each) for key, each in value.items())
        return value is None or isinstance(value, int | float)

    return {name: value for name, value in facts.items() if numeric(value)}
