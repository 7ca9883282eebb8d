"""What the front, the scheduler and the worker tell each other. It travels in fields that vLLM passes on."""

from typing import TypedDict

KEY = "probeline"
FILTERED = "content_filter"


class Ticket(TypedDict):
    """Comes with each request, in `extra_args`."""

    read: bytes
    """The prompt's positions that the probe reads, as int32."""
    follows: bool
    """Whether the probe reads the response too."""
    shadow: bool


class Report(TypedDict):
    """A `Verdict` so far. It goes out in `kv_transfer_params`, and the front removes it."""

    prompt_logit: float | None
    peak: float | None
    alarm: int | None
    read: int
    """How many response tokens the verdict covers."""
    failed: bool
