"""What vLLM's API server, scheduler and worker tell each other about the probes, in fields that vLLM passes on.

A request carries `ProbeArgs` in `extra_args`. A result carries a `Reading` for each probe in `kv_transfer_params`,
which the API server removes. Both are under `KEY`, and their named tuples arrive as plain lists.
"""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from probeline.activations.vllm.environment import KEY as KEY
from probeline.monitor.reasoning import ReasoningRule
from probeline.monitor.release import ProbeMode

WITHHELD = "withheld"
"""The key of the token that raised the alarm, in a stopped request's last result."""
SCORES = "scores"
"""The key of each probe's token scores, as float32 bytes, in the last result of a request without `reply`."""
FILTERED = "content_filter"


class ReplyArgs(TypedDict):
    read: Sequence[bytes]
    """For each probe, the prompt's positions that it reads, as int32."""
    modes: Sequence[ProbeMode]
    reasoning: ReasoningRule | None


class ProbeArgs(TypedDict):
    probes: Sequence[str]
    """The keys under which the workers hold them."""
    reply: NotRequired[ReplyArgs]
    """Set if the tokens go to a client. If not, the request is made for the scores of all its positions."""
