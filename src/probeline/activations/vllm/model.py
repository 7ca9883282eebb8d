"""A model inside vLLM's engine, run on token ids for its residual stream. It takes the place of `TruncatedModel`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeline._util.errors import ProbelineError
from probeline._util.jobs import batched_by_size
from probeline._util.progress import log
from probeline.activations.model.model_files import read_config
from probeline.activations.model.truncated import TruncatedModel, relative_gap
from probeline.activations.source import Source
from probeline.activations.tokens import Window
from probeline.activations.vllm.environment import ENGINE_SETTINGS, KEY, prepare_vllm

BATCH_TOKENS, STEP_TOKENS = 1 << 15, 2048
CHECKED_LAYER, CHECKED_IDS, CHECKED_GAP = 2, np.arange(10, 40), 0.1
GPU_SHARE = 0.8
"""Of each GPU's memory. The rest is left for training the probe."""


class VllmModel:
    def __init__(self, folder: Path, source: Source, device: str | None = None) -> None:
        name, config = str(source.model), read_config(folder, str(source.model)).get_text_config()
        prepare_vllm(folder, name)
        # The engine runs in this process, so activations are not copied between processes. It takes only prompts that
        # are shorter than its context, which is therefore one more than the window. No pass reaches that position.
        os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_ALLOW_LONG_MAX_MODEL_LEN="1")
        os.environ.update({"VLLM_LOGGING_STREAM": "ext://sys.stderr", "VLLM_LOGGING_LEVEL": "ERROR", **os.environ})
        from vllm import LLM

        checked, context = min(CHECKED_LAYER, config.num_hidden_layers), (source.window or STEP_TOKENS) + 1
        self._tapped = sorted({*source.layers, checked})
        self._wanted = [self._tapped.index(layer) for layer in source.layers]
        with redirect_stdout(sys.stderr):
            self._engine = LLM(
                str(folder),
                dtype=source.dtype,
                max_model_len=context,
                max_num_batched_tokens=STEP_TOKENS,
                worker_cls="probeline.activations.vllm.worker.ExtractingWorker",
                additional_config={KEY: {"layers": self._tapped}},
                enable_prefix_caching=False,
                # Compiling pays off in generation, and nothing is generated here.
                enforce_eager=True,
                **ENGINE_SETTINGS,
                **_placement(config, context, device),
            )
        self._check(folder, source, checked)

    def run(self, windows: Sequence[Window]) -> Iterator[tuple[int, Tensor]]:
        """Yield each window's index and `[layers, kept tokens, width]`."""
        for batch in batched_by_size(range(len(windows)), lambda at: len(windows[at].ids), BATCH_TOKENS):
            for at, hidden in zip(batch, self._forward([windows[at].ids for at in batch]), strict=True):
                yield at, hidden[self._wanted][:, torch.from_numpy(windows[at].keep)]

    def _forward(self, sequences: Sequence[np.ndarray]) -> list[Tensor]:
        from vllm import SamplingParams

        numbers = range(len(sequences))
        sampling = [SamplingParams(max_tokens=1, temperature=0, extra_args={KEY: at}) for at in numbers]
        self._engine.generate([{"prompt_token_ids": ids.tolist()} for ids in sequences], sampling, use_tqdm=False)
        kept = self._engine.collective_rpc("take_activations")[0]
        return [kept[at] for at in numbers]

    def _check(self, folder: Path, source: Source, layer: int) -> None:
        """Compare the tap with transformers. The first blocks fit on a CPU, however large the model is."""
        try:
            blocks = TruncatedModel(folder, str(source.model), [layer], "float32", "cpu")
        except ProbelineError as error:
            log.warning("vLLM's activations are not checked against transformers, which failed: %s", error)
            return
        [(_, wanted)] = blocks.run([Window(CHECKED_IDS, np.arange(len(CHECKED_IDS)), 0)])
        gap = relative_gap(self._forward([CHECKED_IDS])[0][self._tapped.index(layer)], wanted[0])
        if not gap <= CHECKED_GAP:
            raise ProbelineError(
                f"Layer {layer} of {source.model} differs by {gap:.0%} from that in transformers. Leave out --engine."
            )


def _placement(config: Any, context: int, device: str | None) -> dict[str, Any]:
    from vllm.platforms import current_platform

    if device not in (None, current_platform.device_type):
        raise ProbelineError(
            f"This build of vLLM runs on {current_platform.device_type}, and not on {device}. Leave out --device. "
            "CUDA_VISIBLE_DEVICES chooses its GPUs."
        )
    if not current_platform.is_cpu():
        return {"gpu_memory_utilization": GPU_SHARE, "tensor_parallel_size": 1 if device else torch.cuda.device_count()}
    # By default vLLM would take most of the machine's memory. This holds one window and one step in float32.
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return {"kv_cache_memory_bytes": (1 << 28) + (context + STEP_TOKENS) * config.num_hidden_layers * 8 * heads * size}
