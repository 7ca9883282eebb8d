"""What vLLM's API server, scheduler and worker tell each other about the probes, in fields that vLLM passes on.

A request carries `ProbeArgs` in `extra_args`. A result carries a `Reading` for each probe in `kv_transfer_params`,
which the API server removes. Both are under `KEY`, and their named tuples arrive as plain lists.
"""

from collections.abc import Sequence
from typing import TypedDict

from probeline.monitor.reasoning import ReasoningRule
from probeline.monitor.release import ProbeMode

KEY = "probeline"
WITHHELD = "withheld"
"""The key of the token that raised the alarm, in a stopped request's last result."""
FILTERED = "content_filter"


class ProbeArgs(TypedDict):
    read: Sequence[bytes]
    """For each probe, the prompt's positions that it reads, as int32."""
    modes: Sequence[ProbeMode]
    reasoning: ReasoningRule | None
