"""vLLM's workers with a tap on the layers that `additional_config` names."""

from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform

from probeline._util.errors import ProbelineError
from probeline.activations.vllm.environment import KEY
from probeline.activations.vllm.tap import ResidualTap

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as Worker
elif current_platform.is_cuda():
    from vllm.v1.worker.gpu_worker import Worker
else:
    raise ProbelineError("In vLLM the probe runs on CUDA or the CPU, and vLLM found neither. Use probeline serve.")


class TappedWorker(Worker):
    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        if self.use_v2_model_runner or self.scheduler_config.async_scheduling:
            raise ProbelineError("The probe follows vLLM's first model runner, without asynchronous scheduling.")
        config, runner = self.model_config, self.model_runner
        # The layers are in `additional_config` because it is part of the key under which vLLM keeps compiled graphs.
        layers = self.vllm_config.additional_config[KEY]["layers"]
        like = torch.empty(runner.max_num_tokens, config.get_hidden_size(), dtype=config.dtype, device=self.device)
        self.tap = ResidualTap(runner.get_model(), config.hf_text_config.num_hidden_layers, layers, like)


class ExtractingWorker(TappedWorker):
    """Keeps every position of each request that has a number under `KEY`. Prefix caching must be off."""

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        self._kept: dict[int, Tensor] = {}

    @torch.inference_mode()
    def execute_model(self, step: Any) -> Any:
        output = super().execute_model(step)
        # Under tensor parallelism every rank has the same stream.
        if (count := step.total_num_scheduled_tokens) and not self.rank:
            hidden, names = torch.stack([*self.tap.read(count).values()]).cpu(), self.model_runner.input_batch.req_ids
            for name, own in zip(names, hidden.split([step.num_scheduled_tokens[n] for n in names], 1), strict=True):
                request = self.model_runner.requests[name]
                number, start = request.sampling_params.extra_args[KEY], request.num_computed_tokens
                if number not in self._kept:
                    self._kept[number] = own.new_full((len(own), request.num_prompt_tokens, own.shape[2]), torch.nan)
                self._kept[number][:, start : start + own.shape[1]] = own
        return output

    def take_activations(self) -> dict[int, Tensor]:
        """Each request's `[layers, tokens, width]`, by its number."""
        kept, self._kept = self._kept, {}
        return kept
