"""The probes inside vLLM's workers, as the API server sees them: loading them, and asking for their token scores."""

import asyncio
import hashlib
import json
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind

from probeline._util.errors import ProbelineError
from probeline.serving.errors import RequestError
from probeline.serving.probes import ServedProbe
from probeline.serving.scoring import ScoringPass
from probeline.serving.vllm.protocol import KEY, SCORES, ProbeArgs


class ProbeClient:
    """Wraps vLLM's engine client. It is the `RowScorer` of this engine."""

    def __init__(self, engine: Any) -> None:
        self.engine, self.context = engine, int(engine.model_config.max_model_len)
        self.replicas = int(engine.vllm_config.parallel_config.data_parallel_size)
        self.layers = set(engine.vllm_config.additional_config[KEY]["layers"])
        self._keys: weakref.WeakKeyDictionary[ServedProbe, str] = weakref.WeakKeyDictionary()

    async def block_size(self) -> int:
        if (size := (await self.engine.collective_rpc("score_block_size"))[0]) is None:
            raise ProbelineError(
                "No layer of this model keeps every token in vLLM's cache, so a cached prompt would have no scores. "
                "If it has a sliding window, set --max-model-len to that window or less. Or use probeline serve."
            )
        return int(size)

    async def load(self, probes: Sequence[ServedProbe]) -> list[ServedProbe]:
        """Give the workers the probes that they lack, and return those. Each stays for as long as its object does."""
        fresh, loop = [probe for probe in probes if probe not in self._keys], asyncio.get_running_loop()
        for probe in fresh:
            if missing := set(probe.watch.source.layers) - self.layers:
                raise ProbelineError(
                    f"{probe.name} reads layer {min(missing)}, and vLLM was started with a tap on layers "
                    f"{','.join(map(str, sorted(self.layers)))} alone. Restart the server for a new layer."
                )
            self._keys[probe] = key = uuid.uuid4().hex
            weakref.finalize(probe, _unload, self.engine, key, loop).atexit = False
            # The probe's own file may change again before a worker reads it.
            with TemporaryDirectory() as folder:
                (path := Path(folder, "served.probe")).write_bytes(probe.probe.to_bytes())
                args = key, str(path), repr(probe.watch.threshold)
                if errors := list(filter(None, await self.engine.collective_rpc("load_probe", args=args))):
                    raise ProbelineError(f"vLLM's worker could not load {probe.name}: {errors[0]}")
        return fresh

    def keys(self, probes: Sequence[ServedProbe]) -> list[str]:
        return [self._keys[probe] for probe in probes]

    def prompt(self, ids: np.ndarray, probes: Sequence[ServedProbe], scope: str | None) -> Any:
        """vLLM's input. It shares cached blocks only within `scope`, and only blocks that these probes have scored."""
        salt = hashlib.sha256(json.dumps([self.keys(probes), scope]).encode()).hexdigest()
        return tokens_input(ids.tolist(), cache_salt=salt)

    async def token_scores(self, work: ScoringPass) -> Sequence[Tensor]:
        if len(work.ids) >= self.context:
            cause = f"The model must read {len(work.ids):,} tokens at once, and this server takes {self.context - 1:,}"
            raise RequestError(400, f"{cause}. Shorten the text.", "context_length_exceeded")
        return (await self.run(work.ids, work.probes, work.cache_scope or uuid.uuid4().hex))[0]

    async def run(
        self, ids: np.ndarray, probes: Sequence[ServedProbe], scope: str, tokens: int = 1, replica: int | None = None
    ) -> tuple[list[Tensor], Any]:
        """Generate `tokens` greedily. Returns each probe's scores at all positions but the last, and vLLM's result."""
        sampling = SamplingParams(max_tokens=tokens, temperature=0, ignore_eos=True, detokenize=False)
        sampling.output_kind = RequestOutputKind.FINAL_ONLY
        sampling.extra_args = {KEY: ProbeArgs(probes=self.keys(probes))}
        prompt, name = self.prompt(ids, probes, scope), f"scores-{uuid.uuid4().hex}"
        [result] = [each async for each in self.engine.generate(prompt, sampling, name, data_parallel_rank=replica)]
        if not (found := (result.kv_transfer_params or {}).get(SCORES)):
            raise ProbelineError("vLLM ended a request without its scores.")
        length = len(ids) + len(result.outputs[0].token_ids) - 1
        scores = [torch.frombuffer(bytearray(each), dtype=torch.float32) for each in found]
        members = [len(probe.probe.record.members) for probe in probes]
        return [each.view(length, count, -1) for each, count in zip(scores, members, strict=True)], result


def _unload(engine: Any, key: str, loop: asyncio.AbstractEventLoop) -> None:
    async def unload() -> None:
        # The engine may have shut down, and then holds nothing.
        with suppress(Exception):
            await engine.collective_rpc("unload_probe", args=(key,))

    if loop.is_running():
        asyncio.run_coroutine_threadsafe(unload(), loop)
