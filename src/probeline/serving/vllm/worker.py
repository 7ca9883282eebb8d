"""vLLM's worker, with the probe beside the model. Only verdicts leave it."""

from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
from vllm.model_executor.models.interfaces import EagleModelMixin
from vllm.platforms import current_platform
from vllm.v1.kv_cache_interface import FullAttentionSpec

from probeline._util.errors import ProbelineError
from probeline.activations.model.loading import load_tokenizer
from probeline.monitor import Track, Verdict, Watch
from probeline.monitor.reasoning import ReasoningCounter, ReasoningRule
from probeline.monitor.release import SCORE_EVERY
from probeline.probe.probe import Probe
from probeline.serving.vllm.protocol import KEY
from probeline.serving.vllm.score_cache import CachedSequence, ScoreCache

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as Worker
else:
    from vllm.v1.worker.gpu_worker import Worker


class ProbeWorker(Worker):
    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        if self.use_v2_model_runner or self.scheduler_config.async_scheduling:
            raise ProbelineError("The probe follows vLLM's first model runner, without asynchronous scheduling.")
        given = self.vllm_config.additional_config[KEY]
        probe = Probe.load(given["probe"])
        self._watch = Watch(probe, self.device)
        self._watch.threshold = float(given["threshold"])
        # The compiled graph gives these layers as further outputs, as it does for a speculative drafter.
        self.model_runner.get_model().set_aux_hidden_state_layers(probe.record.source.layers)
        copy_embeddings(self.model_runner.get_model())
        self.model_runner.use_aux_hidden_state_outputs = True
        self._sample = self._watch.token_scores(torch.zeros(1, probe.record.width, dtype=self.model_config.dtype))
        self._tracks: dict[str, Track] = {}
        self._tokenizer = load_tokenizer(Path(self.model_config.model), self.model_config.model)
        self._reasoning: dict[str, ReasoningCounter] = {}
        self._steps = 0

    def determine_available_memory(self) -> int:
        """Leave room for the score cache, which has as many slots as the key-value cache."""
        cached = sum(spec.page_size_bytes / spec.block_size for spec in self.get_kv_cache_spec().values())
        return int(super().determine_available_memory() * cached / (cached + self._sample.nbytes))

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)
        [group, *others] = kv_cache_config.kv_cache_groups
        if others or type(group.kv_cache_spec) is not FullAttentionSpec:
            raise ProbelineError("The probe follows a cache of full attention alone, which keeps every token.")
        self._score_cache = ScoreCache(
            self._watch, self._sample, kv_cache_config.num_blocks, group.kv_cache_spec.block_size
        )

    @torch.inference_mode()
    def execute_model(self, step: Any) -> Any:
        if step.kv_cache_block_copies:
            raise ProbelineError("vLLM copied cache blocks, which the probe does not follow.")
        if step.finished_req_ids or step.preempted_req_ids:
            # Their blocks may be given to others from this step on.
            self._score_cache.flush()
        for name in step.finished_req_ids:
            self._tracks.pop(name, None)
            self._reasoning.pop(name, None)
        for new in step.scheduled_new_reqs:
            if args := (new.sampling_params.extra_args or {}).get(KEY):
                [read] = (np.frombuffer(each, np.int32) for each in args["read"])
                self._tracks[new.req_id] = Track(len(new.prompt_token_ids), read, Verdict())
                if rule := args["reasoning"]:
                    self._reasoning[new.req_id] = ReasoningCounter(ReasoningRule(*rule), self._tokenizer)
        output = super().execute_model(step)
        if count := step.total_num_scheduled_tokens:
            runner = self.model_runner
            # Both are copied, because the next step writes into the same buffers.
            hidden = torch.cat(runner.execute_model_state.aux_hidden_states, -1)
            self._score_cache.write(hidden[:count], runner.input_batch.block_table[0].slot_mapping.gpu[:count].clone())
        return output

    def sample_tokens(self, grammar_output: Any) -> Any:
        output = super().sample_tokens(grammar_output)
        self._steps += 1
        due: dict[str, CachedSequence] = {}
        for name, sampled in zip(output.req_ids, output.sampled_token_ids, strict=True) if self._tracks else ():
            if sampled and (track := self._tracks.get(name)):
                request = self.model_runner.requests[name]
                if (ends := self._ends(request, sampled[0])) or not track.seen or self._steps % SCORE_EVERY == 0:
                    length = request.num_tokens - 1
                    if counter := self._reasoning.get(name):
                        track.reasoning = counter.count(request.output_token_ids[:-1], ended=ends)
                        length = track.prompt if track.reasoning is None else length
                    due[name] = CachedSequence(track, request.block_ids[0], length)
        if due:
            self._score_cache.read(list(due.values()))
            setattr(output, KEY, {name: [each.track.reading()] for name, each in due.items()})
            if not self._watch.reads_response:
                for name in due:
                    del self._tracks[name]
        return output

    def _ends(self, request: Any, token: int) -> bool:
        """Whether the scheduler will end the request here. If it ends one with tokens unread, that request fails."""
        return (
            token in request.sampling_params.all_stop_token_ids
            or len(request.output_token_ids) > request.sampling_params.max_tokens
            or request.num_tokens >= self.model_config.max_model_len
        )


def copy_embeddings(model: torch.nn.Module) -> None:
    """Make the model give a copy of layer 0 as its auxiliary output.

    vLLM gives the embeddings themselves. They become the first block's residual, which CUDA's fused norm overwrites.
    """
    for module in model.modules():
        if isinstance(module, EagleModelMixin):
            module._maybe_add_hidden_state = MethodType(_add_hidden_state, module)


def _add_hidden_state(self: Any, outputs: list[Any], layer: int, hidden: Any, residual: Any) -> list[Any]:
    if layer in self.aux_hidden_state_layers:
        outputs.append(hidden.clone() if residual is None else hidden + residual)
    return outputs
