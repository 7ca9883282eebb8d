"""Probes inside a transformers model's `generate`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.activations.model.loading import load_tokenizer
from probeline.activations.model.model_files import read_config
from probeline.data import read_rows
from probeline.data.formats import is_message
from probeline.monitor.decoding import Decoder
from probeline.monitor.generation import Generation, Reply
from probeline.monitor.identity import checked_folder
from probeline.monitor.prompts import Tokenisers
from probeline.monitor.release import SCORE_EVERY, ProbeMode, in_shadow
from probeline.monitor.watch import Watch
from probeline.probe.loading import ProbeLike, named_probes


class Monitor:
    """Generates with `model` while probes read its activations. Its hooks exist only during a call.

    The alarms of a probe in `shadow` are recorded and stop nothing. Give True for all probes, or their names. A probe
    that reads responses scores `every` tokens at a time, and they are held back until then.
    """

    def __init__(
        self, model: Any, *probes: ProbeLike, shadow: bool | str | Collection[str] = False, every: int = SCORE_EVERY
    ) -> None:
        if not probes or every < 1:
            raise ProbelineError("A monitor needs at least one probe, and `every` of at least 1.")
        self.model = model
        named = dict(named_probes(probes))
        self.names, shadows = list(named), in_shadow(list(named), shadow)
        """The probes' names, in the order of a reply's verdicts."""
        self.watches = [Watch(probe, model.device) for probe in named.values()]
        folders = [checked_folder(model, watch.source) for watch in self.watches]
        if getattr(model, "is_quantized", False) and not _stored_quantised(folders[0], model.name_or_path):
            raise ProbelineError(
                "The model was quantised while loading, which changes the activations that the probe was trained on. "
                "Load it as it is stored, or save the quantised model and train a probe on that."
            )
        self.tokenizer = load_tokenizer(folders[0], model.name_or_path)
        self._tokenisers = Tokenisers(self.watches[0].source, folders[0], self.tokenizer)
        self._modes = [ProbeMode(watch.reads_response, each) for watch, each in zip(self.watches, shadows, strict=True)]
        self._decoder = Decoder(model, every)

    def generate(
        self,
        conversations: Any,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        max_new_tokens: int = 256,
        stop: str | Sequence[str] = (),
        on_text: Callable[[int, str], object] | None = None,
        **options: Any,
    ) -> list[Reply]:
        """Answer texts or conversations as one batch. `options` go to the model's `generate`.

        `tools` and `chat_template_kwargs` go to the chat template.
        `on_text(index, text)` receives each reply's text as it is released.
        """
        if isinstance(conversations, str) or (isinstance(conversations, list) and any(map(is_message, conversations))):
            conversations = [conversations]
        if not isinstance(conversations, list | tuple) or not all(isinstance(c, str | list) for c in conversations):
            raise ProbelineError("Give the monitor texts or lists of messages. Token ids do not say who wrote what.")
        shared = {"tools": list(tools)} if tools else {}
        cells = [{"text" if isinstance(each, str) else "messages": each, **shared} for each in conversations]
        rows = read_rows(cells, labels="ignore")
        stop = [stop] if isinstance(stop, str) else stop
        if max_new_tokens < 1 or not all(stop):
            raise ProbelineError("A reply needs at least one token, and a stop string at least one character.")
        batch = []
        for index, row in enumerate(rows):
            prompt = self._tokenisers.admit(row, self.watches, self._decoder.context, chat_template_kwargs)
            limit, listener = min(max_new_tokens, prompt.room), on_text and partial(_unless_empty, on_text, index)
            batch.append(Generation(prompt, self._modes, limit, self.tokenizer, stop, listener))
        self._decoder.run(batch, **options)
        return [each.reply() for each in batch]


def _stored_quantised(folder: Path, name: str) -> bool:
    return bool(getattr(read_config(folder, name), "quantization_config", None))


def _unless_empty(on_text: Callable[[int, str], object], index: int, text: str, _tokens: list[int]) -> None:
    if text:
        on_text(index, text)
