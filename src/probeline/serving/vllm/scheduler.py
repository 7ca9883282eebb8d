"""vLLM's scheduler, changed to hold each token back until the release rule allows it."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.request import RequestStatus

from probeline.monitor.release import HeldOutputs, ProbeMode
from probeline.serving.vllm.protocol import FILTERED, KEY, WITHHELD

ENDINGS = {FILTERED: FinishReason.STOP, "length": FinishReason.LENGTH, "error": FinishReason.ERROR}


class ProbeScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pending: dict[str, HeldOutputs[Any] | None] = {}
        """None for a request that is made for its scores, whose tokens go to no client."""

    def add_request(self, request: Any) -> None:
        args = (request.sampling_params.extra_args or {}).get(KEY)
        if args and "reply" in args:
            modes = [ProbeMode(*each) for each in args["reply"]["modes"]]
            held: HeldOutputs[Any] = HeldOutputs(modes, request.max_tokens)
            self._pending[request.request_id] = held
            # A token is read by the pass that samples the next.
            request.max_tokens += held.reads_response
        elif args:
            self._pending[request.request_id] = None
        super().add_request(request)

    def finish_requests(self, request_ids: Any, finished_status: Any) -> list[Any]:
        finished: list[Any] = super().finish_requests(request_ids, finished_status)
        for request in finished:
            self._pending.pop(request.request_id, None)
        return finished

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> dict[int, Any]:
        reports = getattr(model_runner_output, KEY, {})
        batches: dict[int, Any] = super().update_from_output(scheduler_output, model_runner_output)
        for batch in batches.values():
            batch.outputs = [each for new in batch.outputs for each in self._release(new, reports.get(new.request_id))]
        return batches

    def _release(self, new: Any, report: dict[str, Any] | None) -> list[Any]:
        name = new.request_id
        if name not in self._pending or not new.new_token_ids:
            return [self._end(new, "error")]
        pending = self._pending.pop(name) if new.finished else self._pending[name]
        if pending is None:
            new.kv_transfer_params = report
            return [new]
        outputs, ending = [], None
        for single in _single_tokens(new):
            finish = str(single.finish_reason) if single.finished else None
            released, ending = pending.add(single, finish, report[KEY] if report else None)
            outputs += released
            # An alarm at a later token of the same step ends the reply only once that token is held.
            if ending and pending.held:
                outputs.append(self._end(pending.held[0], ending))
                break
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


def _single_tokens(new: Any) -> Iterator[Any]:
    """An output for each token. A step has several if speculative drafts were accepted."""
    if len(new.new_token_ids) == 1:
        yield new
        return
    for at, token in enumerate(new.new_token_ids):
        own = {"new_token_ids": [token], "new_logprobs": new.new_logprobs and new.new_logprobs.slice_request(at, 1)}
        if at:
            own |= {"events": None, "prefill_stats": None}
        if at < len(new.new_token_ids) - 1:
            own |= {"finish_reason": None, "stop_reason": None}
        yield replace(new, **own)
