"""Writing a probe for others: with a card, and without what is private."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probeline import files
from probeline.activations.source import Source
from probeline.errors import ProbelineError
from probeline.probe import hub
from probeline.probe.card import card
from probeline.progress import log
from probeline.settings import Sharing

if TYPE_CHECKING:
    from probeline.probe.probe import Probe

UNNAMED = "(unnamed: give its folder with --model)"
"""No Hub name can look like this, so it is never looked up there."""
PUBLIC_WORDS = ("probeline", "recipe")
"""The entries of a training record that are shared although they are text."""


def share(probe: "Probe", place: files.PathLike, sharing: Sharing) -> None:
    """Write the probe and its card to a folder, or upload them to an hf:// address."""
    address, shared = hub.address_in(place), _without_secrets(probe, sharing)
    write_card = partial(card, shared.record, str(address or "THIS_FOLDER"), sharing.about, bool(len(shared.seen)))
    if address is not None:
        hub.upload(address, shared.to_bytes(), write_card, sharing.public)
        return
    folder = Path(place)
    if folder.is_file():
        raise ProbelineError(f"{folder} is a file. Name a folder, or hf://owner/name.")
    if sharing.public:
        raise ProbelineError(f"{folder} is a local folder. To publish on the Hub, name hf://owner/name.")
    card_path, probe_path = folder / hub.CARD_FILE, folder / hub.PROBE_FILE
    if probe_path.exists() and not card_path.exists():
        raise ProbelineError(f"{probe_path} was not written by share, and would be lost. Name another folder.")
    files.write(card_path, write_card(card_path.read_text("utf-8", "replace") if card_path.exists() else None))
    shared.save(probe_path)


def _without_secrets(probe: "Probe", sharing: Sharing) -> "Probe":
    record, policy = probe.record, probe.record.policy
    if policy is not None:
        if policy.question is not None and not sharing.keep_prompt:
            log.warning("The judge's prompt is left out, as it may quote your rows. --keep-prompt keeps it.")
        question = policy.question if sharing.keep_prompt else None
        policy = replace(policy, question=question, llm=None if _is_path(policy.llm) else policy.llm)
    words = {name: record.training[name] for name in PUBLIC_WORDS if name in record.training}
    training = _numbers(record.training) | {name: word for name, word in words.items() if not _is_path(str(word))}
    record = replace(record, source=_named(record.source, sharing.model_name), policy=policy, training=training)
    return replace(probe, record=record, seen=probe.seen if sharing.keep_fingerprints else probe.seen[:0])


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
