"""Following transformers' decoding loop, as its stopping criterion."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from probeline._util.errors import ProbelineError, some
from probeline.activations.model.hooks import DeepEnough, Taps
from probeline.monitor.chat import Chat
from probeline.monitor.watch import Span, Watch

UNFOLLOWED = ("guidance_scale", "token_healing", "return_dict_in_generate", "stop_strings")


def checked_config(model: Any, options: dict[str, Any]) -> Any:
    """The model's generation settings under `options`, unless they would let a token by unread."""
    config = copy.deepcopy(model.generation_config)
    refused = [name for name in options if name != "logits_processor" and not hasattr(config, name)]
    refused += [name for name in ("max_length", "use_cache") if name in options]
    vars(config).update(options)
    refused += [name for name in UNFOLLOWED if getattr(config, name, None)]
    refused += [name for name in ("num_beams", "num_return_sequences") if (getattr(config, name) or 1) > 1]
    if not refused and (mode := config.get_generation_mode().value) not in ("greedy_search", "sample"):
        refused.append(mode)
    if refused:
        raise ProbelineError(
            f"The monitor cannot follow generation with {some(refused)}. Leave that out: it follows greedy search "
            "and sampling from the start of the prompt, with max_new_tokens, stop and on_text."
        )
    return config


class Decoding:
    """A token is read a step after it is sampled, so a row stops one step late and wastes that step's token."""

    def __init__(self, chats: Sequence[Chat], watches: Sequence[Watch], taps: Taps, ends: set[int], every: int) -> None:
        self._chats, self._watches, self._taps, self._ends, self._every = chats, watches, taps, ends, every
        self._width = max(len(chat.prompt) for chat in chats)
        self._holds = any(watch.reads_response for watch in watches)
        self._steps = self._columns = 0
        self._stopped = torch.empty(0)
        self.most_steps = max(chat.limit for chat in chats) + self._holds

    def follow(self, generate: Callable[..., object]) -> None:
        try:
            generate(stopping_criteria=[self], max_new_tokens=self.most_steps)
        except DeepEnough:
            self._steps += 1
        else:
            # Something else, such as `max_time`, may have cut rows short. Their last token was never read.
            for chat in self._chats:
                if not chat.done:
                    chat.ending = "length"
                    del chat.sampled[self._steps - self._holds :]
        self._release()

    def __call__(self, input_ids: Tensor, _scores: Any, **_: Any) -> Tensor:
        self._steps += 1
        due = self._steps == 1 or not self._holds or (self._steps - 1) % self._every == 0
        for chat, token in zip(self._chats, input_ids[:, -1].tolist(), strict=True):
            if not chat.done:
                if chat.ending is None:
                    chat.add(token, token in self._ends)
                due |= chat.ending is not None and len(chat.sampled) < self._steps
        if due:
            self._release()
            self._stopped = torch.tensor([chat.done for chat in self._chats], device=input_ids.device)
        self._taps.last_pass = all(chat.ending for chat in self._chats)
        return self._stopped

    def _release(self) -> None:
        live = [(row, chat) for row, chat in enumerate(self._chats) if not chat.done]
        columns = self._width + self._steps - 1 - self._columns
        if live and columns and (self._holds or not self._columns):
            self._read(live, columns)
            if not self._holds:
                self._taps.close()
        for _, chat in live:
            chat.release(self._steps - self._holds)

    def _read(self, live: list[tuple[int, Chat]], columns: int) -> None:
        taken = self._taps.drain()
        for index, watch in enumerate(self._watches):
            layers = [taken.get(layer) for layer in watch.source.layers]
            found = [each for each in layers if each is not None and each.shape[:-1] == (len(self._chats), columns)]
            if len(found) < len(layers):
                raise ProbelineError(
                    "The model's blocks did not run exactly once on each token, so it is not monitored."
                )
            hidden = found[0] if len(found) == 1 else torch.cat([each.to(found[0].device) for each in found], -1)
            spans = []
            for row, chat in live:
                position = self._columns - (self._width - len(chat.prompt))
                padding = max(0, -position)
                length = min(columns, len(chat.prompt) + len(chat.sampled) - position) - padding
                spans.append(Span(chat.tracks[index], position + padding, row * columns + padding, length))
            watch.push(hidden.flatten(0, 1), spans)
        self._columns += columns
