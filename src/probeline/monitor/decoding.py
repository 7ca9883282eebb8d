"""Running transformers' `generate` on a batch, with the probes as its stopping criterion."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeline._util.errors import ProbelineError, some
from probeline.activations.model.hooks import ResidualHooks, StopForward
from probeline.activations.model.loading import find_blocks
from probeline.activations.model.sampling import left_padded
from probeline.monitor.generation import Generation
from probeline.monitor.release import SCORE_EVERY
from probeline.monitor.watch import Span

UNSUPPORTED = ("guidance_scale", "token_healing", "return_dict_in_generate", "stop_strings")


class Decoder:
    """Generates with a transformers model. Several threads may call `run` at once."""

    def __init__(self, model: Any, every: int = SCORE_EVERY) -> None:
        self.model, self._every = model, every
        config = model.config.get_text_config()
        self._blocks = find_blocks(model, config.num_hidden_layers)
        self.context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
        self._adapters = list(getattr(model, "peft_config", ()))

    def run(self, batch: Sequence[Generation], **options: Any) -> None:
        """Generate until every reply is done. All must have the same watches. `options` go to `generate`."""
        config = _checked_config(self.model, options)
        if self.model.training or list(getattr(self.model, "peft_config", ())) != self._adapters:
            raise ProbelineError(
                "Dropout and adapters change activations. Call model.eval(), and add no adapter later."
            )
        ends = [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()
        pad = next(each for each in (config.pad_token_id, *ends, 0) if each is not None)
        options |= left_padded([each.prompt.ids for each in batch], pad, self.model.device)
        # A compiled forward pass would not call the hooks.
        options |= {"pad_token_id": pad, "use_cache": True, "disable_compile": True}
        [watches] = {each.prompt.watches for each in batch}
        with ResidualHooks(self._blocks, {layer for watch in watches for layer in watch.source.layers}) as hooks:
            criterion = ProbeCriterion(batch, hooks, set(ends), self._every)
            with ExitStack() as clamp:
                if self.context and criterion.width + criterion.most_steps > self.context:
                    clamp.enter_context(self.model.register_forward_pre_hook(self._clamp_positions, with_kwargs=True))
                criterion.run(partial(self.model.generate, **options))

    def _clamp_positions(self, _model: Any, _args: Any, kwargs: Any = None) -> None:
        """A finished row stays in its batch, and could pass the end of a learned position table."""
        if self.context and "position_ids" in (kwargs or ()):
            kwargs["position_ids"] = kwargs["position_ids"].clamp(max=self.context - 1)


def _checked_config(model: Any, options: dict[str, Any]) -> Any:
    """The model's generation settings under `options`, or an error if a token could be released unread."""
    config = copy.deepcopy(model.generation_config)
    refused = [name for name in options if name != "logits_processor" and not hasattr(config, name)]
    refused += [name for name in ("max_length", "use_cache") if name in options]
    vars(config).update(options)
    refused += [name for name in UNSUPPORTED if getattr(config, name, None)]
    refused += [name for name in ("num_beams", "num_return_sequences") if (getattr(config, name) or 1) > 1]
    if not refused and (mode := config.get_generation_mode().value) not in ("greedy_search", "sample"):
        refused.append(mode)
    if refused:
        raise ProbelineError(
            f"The monitor cannot follow generation with {some(refused)}. Leave that out: it follows greedy search "
            "and sampling from the start of the prompt, with max_new_tokens, stop and on_text."
        )
    return config


class ProbeCriterion:
    """Scores and releases tokens after each step, and tells `generate` which rows are done.

    A token is read by the step after the one that sampled it, so a row stops one step late.
    """

    def __init__(self, batch: Sequence[Generation], hooks: ResidualHooks, ends: set[int], every: int) -> None:
        self._batch, self._hooks, self._ends, self._every = batch, hooks, ends, every
        self._watches = batch[0].prompt.watches
        self.width = max(len(each.prompt.ids) for each in batch)
        self._reads_response = any(watch.reads_response for watch in self._watches)
        self._steps = self._columns = 0
        self._stopped = torch.empty(0)
        self.most_steps = max(reply.limit for reply in batch) + self._reads_response

    def run(self, generate: Callable[..., object]) -> None:
        try:
            generate(stopping_criteria=[self], max_new_tokens=self.most_steps)
        except StopForward:
            self._steps += 1
        else:
            # Something else, such as `max_time`, may have cut rows short. Their last token was never read.
            for reply in self._batch:
                if not reply.done:
                    reply.ending = "length"
                    del reply.sampled[self._steps - self._reads_response :]
        self._roles_are_known()
        self._release()

    def __call__(self, input_ids: Tensor, _scores: Any, **_: Any) -> Tensor:
        self._steps += 1
        due = self._steps == 1 or not self._reads_response or (self._steps - 1) % self._every == 0
        for reply, token in zip(self._batch, input_ids[:, -1].tolist(), strict=True):
            if not reply.done:
                if reply.ending is None:
                    reply.add(token, token in self._ends)
                due |= reply.ending is not None and len(reply.sampled) < self._steps
        # The first step has read prompts alone.
        if due and (self._steps == 1 or self._roles_are_known()):
            self._release()
            self._stopped = torch.tensor([reply.done for reply in self._batch], device=input_ids.device)
        self._hooks.stop_early = all(reply.ending for reply in self._batch)
        return self._stopped

    def _roles_are_known(self) -> bool:
        return all(reply.roles_are_known() for reply in self._batch if not reply.done)

    def _release(self) -> None:
        live = [(row, reply) for row, reply in enumerate(self._batch) if not reply.done]
        columns = self.width + self._steps - 1 - self._columns
        if live and columns and (self._reads_response or not self._columns):
            self._read(live, columns)
            if not self._reads_response:
                self._hooks.close()
        for _, reply in live:
            reply.release()

    def _read(self, live: list[tuple[int, Generation]], columns: int) -> None:
        taken = self._hooks.drain()
        for index, watch in enumerate(self._watches):
            layers = [taken.get(layer) for layer in watch.source.layers]
            found = [each for each in layers if each is not None and each.shape[:-1] == (len(self._batch), columns)]
            if len(found) < len(layers):
                raise ProbelineError(
                    "The model's blocks did not run exactly once on each token, so it is not monitored."
                )
            hidden = found[0] if len(found) == 1 else torch.cat([each.to(found[0].device) for each in found], -1)
            spans = []
            for row, reply in live:
                position = self._columns - (self.width - len(reply.prompt.ids))
                padding = max(0, -position)
                length = min(columns, len(reply.prompt.ids) + len(reply.sampled) - position) - padding
                spans.append(Span(reply.prompt.tracks[index], position + padding, row * columns + padding, length))
            watch.push(hidden.flatten(0, 1), spans)
        self._columns += columns
