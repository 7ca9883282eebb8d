"""vLLM's scheduler, changed to hold each token back until the release rule allows it."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.request import RequestStatus

from probeline.monitor.release import HeldOutputs, ProbeMode, Reading
from probeline.serving.vllm.protocol import FILTERED, KEY, WITHHELD

ENDINGS = {FILTERED: FinishReason.STOP, "length": FinishReason.LENGTH, "error": FinishReason.ERROR}


class ProbeScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pending: dict[str, HeldOutputs[Any]] = {}

    def add_request(self, request: Any) -> None:
        if args := (request.sampling_params.extra_args or {}).get(KEY):
            modes = [ProbeMode(*each) for each in args["modes"]]
            self._pending[request.request_id] = HeldOutputs(modes, request.max_tokens)
            # A token is read by the pass that samples the next.
            request.max_tokens += self._pending[request.request_id].reads_response
        super().add_request(request)

    def finish_requests(self, request_ids: Any, finished_status: Any) -> list[Any]:
        finished: list[Any] = super().finish_requests(request_ids, finished_status)
        for request in finished:
            self._pending.pop(request.request_id, None)
        return finished

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> dict[int, Any]:
        readings = getattr(model_runner_output, KEY, {})
        batches: dict[int, Any] = super().update_from_output(scheduler_output, model_runner_output)
        for batch in batches.values():
            batch.outputs = [each for new in batch.outputs for each in self._release(new, readings.get(new.request_id))]
        return batches

    def _release(self, new: Any, readings: list[Reading] | None) -> list[Any]:
        name = new.request_id
        pending = self._pending.get(name)
        if pending is None or len(new.new_token_ids) != 1:
            return [self._end(new, "error")]
        outputs, ending = pending.add(new, str(new.finish_reason) if new.finished else None, readings)
        if ending:
            outputs.append(self._end(pending.held[0], ending))
        elif new.finished:
            del self._pending[name]
        for output in outputs:
            output.kv_transfer_params = {KEY: pending.readings}
        if ending == FILTERED:
            outputs[-1].kv_transfer_params[WITHHELD] = pending.held[0].new_token_ids
        return outputs

    def _end(self, unread: Any, ending: str) -> Any:
        """Stop a request. Its last output has the statistics of an unread one, and nothing about the token."""
        self.finish_requests(unread.request_id, RequestStatus.FINISHED_ABORTED)
        self._pending.pop(unread.request_id, None)
        return EngineCoreOutput(
            request_id=unread.request_id,
            new_token_ids=[],
            finish_reason=ENDINGS[ending],
            stop_reason=FILTERED if ending == FILTERED else None,
            events=unread.events,
            prefill_stats=unread.prefill_stats,
        )
