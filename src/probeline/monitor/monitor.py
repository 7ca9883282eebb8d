"""Probes inside a transformers model's `generate`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike
from probeline.activations.model.hooks import Taps
from probeline.activations.model.loading import find_blocks, load_tokenizer
from probeline.activations.tokens import Tokeniser
from probeline.data import Row, read_rows
from probeline.data.formats import is_message
from probeline.monitor.admitting import admit
from probeline.monitor.chat import Chat, Reply
from probeline.monitor.decoding import Decoding, checked_config
from probeline.monitor.identity import checked_folder
from probeline.monitor.watch import Watch
from probeline.probe.probe import Probe

EVERY = 16


class Monitor:
    """Generates with `model` while probes read its activations. Its hooks exist only during a call.

    With `shadow`, alarms are recorded and nothing is stopped. A probe that reads responses scores `every` tokens at
    a time, and they are held back until then.
    """

    def __init__(self, model: Any, *probes: Probe | PathLike, shadow: bool = False, every: int = EVERY) -> None:
        if not probes or every < 1:
            raise ProbelineError("A monitor needs at least one probe, and `every` of at least 1.")
        self.model, self._shadow, self._every = model, shadow, every
        loaded = [probe if isinstance(probe, Probe) else Probe.load(probe) for probe in probes]
        self.watches = [Watch(probe, model.device) for probe in loaded]
        folders = [checked_folder(model, watch.source) for watch in self.watches]
        self.tokenizer = load_tokenizer(folders[0], model.name_or_path)
        self._tokenise = Tokeniser(self.tokenizer)
        config = model.config.get_text_config()
        self._blocks = find_blocks(model, config.num_hidden_layers)
        self._context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)

    def generate(
        self,
        conversations: Any,
        *,
        max_new_tokens: int = 256,
        stop: str | Sequence[str] = (),
        on_text: Callable[[int, str], object] | None = None,
        **options: Any,
    ) -> list[Reply]:
        """Answer texts or conversations as one batch. `options` go to the model's `generate`.

        `on_text(index, text)` receives each reply's text as it is released.
        """
        if isinstance(conversations, str) or (isinstance(conversations, list) and any(map(is_message, conversations))):
            conversations = [conversations]
        if not isinstance(conversations, list | tuple) or not all(isinstance(c, str | list) for c in conversations):
            raise ProbelineError("Give the monitor texts or lists of messages. Token ids do not say who wrote what.")
        rows = read_rows([{"text" if isinstance(c, str) else "messages": c} for c in conversations], labels="ignore")
        chats = [self.prepare(row, max_new_tokens, stop) for row in rows]
        if on_text is not None:
            for index, chat in enumerate(chats):
                chat.listener = partial(_unless_empty, on_text, index)
        self.run(chats, **options)
        return [chat.reply() for chat in chats]

    def prepare(self, row: Row, max_new_tokens: int, stop: str | Sequence[str] = ()) -> Chat:
        """Tokenise a row for `run`, or refuse it."""
        stop = [stop] if isinstance(stop, str) else stop
        if max_new_tokens < 1 or not all(stop):
            raise ProbelineError("A reply needs at least one token, and a stop string at least one character.")
        ids, tracks, room = admit(row, self._tokenise, self.watches, self._context)
        return Chat(row, ids, tracks, min(max_new_tokens, room), self.tokenizer, stop, self._shadow)

    def run(self, chats: Sequence[Chat], **options: Any) -> None:
        """Generate until every chat is done. Several threads may do so at once."""
        config = checked_config(self.model, options)
        if self.model.training or getattr(self.model, "peft_config", None):
            raise ProbelineError("Dropout and adapters change activations. Call model.eval(), and use no adapter.")
        ends = [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()
        pad = next(each for each in (config.pad_token_id, *ends, 0) if each is not None)
        width = max(len(chat.prompt) for chat in chats)
        ids = np.stack([np.pad(chat.prompt, (width - len(chat.prompt), 0), constant_values=pad) for chat in chats])
        mask = np.arange(width, 0, -1) <= np.array([[len(chat.prompt)] for chat in chats])
        inputs = {"input_ids": ids, "attention_mask": mask}
        options |= {name: torch.tensor(each, device=self.model.device).long() for name, each in inputs.items()}
        # A compiled forward pass would not call the hooks.
        options |= {"pad_token_id": pad, "use_cache": True, "disable_compile": True}
        with Taps(self._blocks, {layer for watch in self.watches for layer in watch.source.layers}) as taps:
            decoding = Decoding(chats, self.watches, taps, set(ends), self._every)
            with ExitStack() as hooks:
                if self._context and width + decoding.most_steps > self._context:
                    hooks.enter_context(self.model.register_forward_pre_hook(self._within_context, with_kwargs=True))
                decoding.follow(partial(self.model.generate, **options))

    def _within_context(self, _model: Any, _args: Any, kwargs: Any = None) -> None:
        """A finished row runs on beside the others, and learned position tables end at the context."""
        if self._context and "position_ids" in (kwargs or ()):
            kwargs["position_ids"] = kwargs["position_ids"].clamp(max=self._context - 1)


def _unless_empty(on_text: Callable[[int, str], object], index: int, text: str) -> None:
    if text:
        on_text(index, text)
