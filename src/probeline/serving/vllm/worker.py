"""vLLM's worker, with the probes beside the model. No activation leaves it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from vllm.v1.kv_cache_interface import FullAttentionSpec, MLAAttentionSpec, SlidingWindowSpec

from probeline.activations.model.loading import load_tokenizer
from probeline.activations.vllm.worker import TappedWorker
from probeline.monitor import Track, Verdict, Watch
from probeline.monitor.reasoning import ReasoningCounter, ReasoningRule
from probeline.monitor.release import SCORE_EVERY
from probeline.probe.probe import Probe
from probeline.serving.vllm.protocol import KEY, SCORES, ProbeArgs
from probeline.serving.vllm.score_cache import CachedSequence, ScoreCache, ScoreTable

TABLES_IN_A_RELOAD = 2


@dataclass
class Followed:
    """What the worker keeps of one request."""

    tables: list[ScoreTable]
    tracks: list[Track] | None = None
    """None if the request is made for its scores."""
    reasoning: ReasoningCounter | None = None


class ProbeWorker(TappedWorker):
    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        self._tokenizer = load_tokenizer(Path(self.model_config.model), self.model_config.model)
        self._cache, self._steps = ScoreCache(), 0
        self._followed: dict[str, Followed] = {}

    def determine_available_memory(self) -> int:
        """Leave room for the score tables, which have as many slots as one group of the key-value cache."""
        specs = self.get_kv_cache_spec().values()
        kinds = [type(spec) for spec in specs]
        # Layers of different kinds form groups that share the blocks. The rarest kind sets the size of a group.
        layers = min(map(kinds.count, kinds), default=1)
        keeping = [spec.page_size_bytes / spec.block_size for spec in specs if self._keeps_every_token(spec)]
        cached = layers * min(keeping, default=1)
        scores = TABLES_IN_A_RELOAD * self.vllm_config.additional_config[KEY]["score_bytes"]
        return int(super().determine_available_memory() * (cached / (cached + scores) if keeping else 1))

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)
        specs = [group.kv_cache_spec for group in kv_cache_config.kv_cache_groups]
        self._group = next((at for at, spec in enumerate(specs) if self._keeps_every_token(spec)), None)
        self._blocks, self._block_size = kv_cache_config.num_blocks, specs[self._group or 0].block_size

    def _keeps_every_token(self, spec: Any) -> bool:
        if uniform := getattr(spec, "kv_cache_specs", None):
            return all(map(self._keeps_every_token, uniform.values()))
        if type(spec) is SlidingWindowSpec:
            return bool(spec.sliding_window >= self.model_config.max_model_len)
        return type(spec) in (FullAttentionSpec, MLAAttentionSpec)

    def score_block_size(self) -> int | None:
        """For the API server. None if no layer's cache keeps every token, so that scores have no slots."""
        return None if self._group is None else int(self._block_size)

    def load_probe(self, key: str, path: str, threshold: str) -> str | None:
        """For the API server. Returns what went wrong, since an exception would end the worker."""
        try:
            probe = Probe.load(path)
            watch = Watch(probe, self.device)
            watch.threshold = float(threshold)
            self._cache.tables[key] = ScoreTable(watch, probe.record.width, self._blocks, self._block_size)
        except Exception as error:
            return str(error)
        return None

    def unload_probe(self, key: str) -> None:
        """For the API server."""
        self._cache.tables.pop(key, None)

    @torch.inference_mode()
    def execute_model(self, step: Any) -> Any:
        if step.kv_cache_block_copies:
            self._cache.flush()
            for table in self._cache.tables.values():
                table.copy_blocks(*zip(*step.kv_cache_block_copies, strict=True))
        for name in step.finished_req_ids:
            self._followed.pop(name, None)
        for new in step.scheduled_new_reqs:
            if args := (new.sampling_params.extra_args or {}).get(KEY):
                self._follow(new.req_id, len(new.prompt_token_ids), args)
        output = super().execute_model(step)
        if (count := step.total_num_scheduled_tokens) and self._cache.tables:
            slots = self.model_runner.input_batch.block_table[self._group].slot_mapping.gpu
            self._cache.write(self.tap.read(count), slots[:count].clone())
        return output

    def _follow(self, name: str, prompt: int, args: ProbeArgs) -> None:
        # A request whose client has left can arrive after its probe was unloaded. The scheduler then fails it.
        if all(key in self._cache.tables for key in args["probes"]):
            self._followed[name] = followed = Followed([self._cache.tables[key] for key in args["probes"]])
            if reply := args.get("reply"):
                followed.tracks = [Track(prompt, np.frombuffer(each, np.int32), Verdict()) for each in reply["read"]]
                if rule := reply["reasoning"]:
                    followed.reasoning = ReasoningCounter(ReasoningRule(*rule), self._tokenizer)

    def sample_tokens(self, grammar_output: Any) -> Any:
        output = super().sample_tokens(grammar_output)
        self._steps += 1
        due: dict[str, int] = {}
        for name, sampled in zip(output.req_ids, output.sampled_token_ids, strict=True) if self._followed else ():
            if sampled and (followed := self._followed.get(name)):
                request, tracks = self.model_runner.requests[name], followed.tracks
                if end := self._end(request, len(sampled)):
                    due[name] = end
                elif tracks and (not tracks[0].seen or self._steps % SCORE_EVERY == 0):
                    due[name] = 0
        if due:
            self._cache.flush()
            setattr(output, KEY, self._report(due))
        return output

    def _report(self, due: dict[str, int]) -> dict[str, dict[str, Any]]:
        """`due` gives each request's final number of generated tokens, or 0 if it goes on."""
        reports: dict[str, dict[str, Any]] = {}
        sequences: dict[ScoreTable, list[CachedSequence]] = defaultdict(list)
        for name, end in due.items():
            request, followed = self.model_runner.requests[name], self._followed[name]
            # The last token has had no pass of the model.
            passed = request.output_token_ids[: end - 1]
            blocks, length = request.block_ids[self._group], request.num_prompt_tokens + len(passed)
            if followed.tracks is None:
                scores = [table.whole(blocks, length).float().cpu().numpy().tobytes() for table in followed.tables]
                reports[name] = {SCORES: scores}
                continue
            reasoning = followed.reasoning.count(passed, ended=bool(end)) if followed.reasoning else 0
            for table, track in zip(followed.tables, followed.tracks, strict=True):
                track.reasoning = reasoning
                if table.watch.reads_response and reasoning is not None:
                    sequences[table].append(CachedSequence(track, blocks, length))
                elif not track.seen:
                    sequences[table].append(CachedSequence(track, blocks, track.prompt))
        for table, own in sequences.items():
            table.read(own)
        for name in due:
            if tracks := (followed := self._followed[name]).tracks:
                reports[name] = {KEY: [track.reading() for track in tracks]}
                if not any(table.watch.reads_response for table in followed.tables):
                    del self._followed[name]
        return reports

    def _end(self, request: Any, fresh: int) -> int | None:
        """How many generated tokens the request has if the scheduler ends it at one of the last `fresh`.

        If the scheduler ends one with tokens unread, that request fails.
        """
        sampling, tokens = request.sampling_params, request.output_token_ids
        followed = self._followed[request.req_id]
        most = sampling.max_tokens + (followed.tracks is not None)
        most = min(most, self.model_config.max_model_len - request.num_prompt_tokens)
        for at in range(len(tokens) - fresh, len(tokens)):
            if at + 1 >= most or tokens[at] == sampling.eos_token_id or tokens[at] in (sampling.stop_token_ids or ()):
                return at + 1
        return None
