"""How the server listens, what it records, and who may ask."""

import hmac
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from probeline._util.errors import ProbelineError, within
from probeline._util.files import PathLike
from probeline.llm.config import is_loopback

CLIENT_KEY, OPERATOR_KEY = "PROBELINE_CLIENT_KEY", "PROBELINE_OPERATOR_KEY"


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """How to serve. Keys come from PROBELINE_CLIENT_KEY and PROBELINE_OPERATOR_KEY."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs PROBELINE_CLIENT_KEY."""
    port: int = 8000
    """The port, or 0 for any free one."""
    shadow: bool = False
    """Record what the probes flag, and stop nothing."""
    shadow_probe: tuple[str, ...] = ()
    """The name of a probe to run in shadow while the others block. It can be repeated."""
    audit: Path | None = None
    """A JSON Lines file to append each decision to."""
    audit_text: bool = False
    """Put the conversations in the audit log too."""
    expected_flag_rate: float | None = None
    """The rate that metrics show beside the live one. Default: the probe's promised false-positive rate."""
    max_body: int = 1 << 20
    """The most bytes in a request."""
    max_queue: int = 256
    """The most requests waiting or running, for each route."""
    max_tokens: int = 1024
    """The most tokens in a reply."""
    drain_seconds: int = 10
    """How long requests may run on after SIGTERM or Ctrl-C. The rest then end with an error."""

    def __post_init__(self) -> None:
        within("--port", self.port, 0, 65535)
        if min(self.max_body, self.max_queue, self.max_tokens) < 1:
            raise ProbelineError("--max-body, --max-queue and --max-tokens must be at least 1.")
        within("--drain-seconds", self.drain_seconds, 0, 86_400)
        within("--expected-flag-rate", self.expected_flag_rate, 0, 1)
        if self.audit_text and self.audit is None:
            raise ProbelineError("--audit-text needs a log to write to. Name one with --audit.")

    def check_audit_path(self, probe: PathLike) -> None:
        if self.audit is not None and self.audit.exists() and Path(probe).exists() and self.audit.samefile(probe):
            raise ProbelineError(f"The audit log would be written into the probe {probe}. Name another file.")


@dataclass(frozen=True, kw_only=True)
class TransformersServerConfig(ServerConfig):
    """How to serve. Keys come from PROBELINE_CLIENT_KEY and PROBELINE_OPERATOR_KEY."""

    no_chat: bool = False
    """Serve no chats, and load only the model's blocks up to the deepest probe."""
    prefix_cache_mb: int = 1024
    """The most mebibytes for recent conversations' keys, values and scores, which guards reuse. 0 keeps none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        within("--prefix-cache-mb", self.prefix_cache_mb, 0, 1 << 24)


@dataclass(frozen=True)
class Keys:
    client: str = field(repr=False)
    operator: str = field(repr=False)

    @classmethod
    def read(cls, host: str) -> "Keys":
        keys = cls(os.environ.get(CLIENT_KEY, "").strip(), os.environ.get(OPERATOR_KEY, "").strip())
        if not keys.client and not is_loopback(host):
            raise ProbelineError(f"Listening on {host!r} would let anyone in. Put a key in {CLIENT_KEY}.")
        if keys.client and keys.client == keys.operator:
            raise ProbelineError(f"{OPERATOR_KEY} shows raw scores, so it must differ from {CLIENT_KEY}.")
        return keys

    def role_of(self, authorization: str, api_key: str = "") -> Literal["operator", "client"] | None:
        """The role of a request with these `Authorization` and `x-api-key` headers."""
        given = (authorization.partition(" ")[2] or api_key).strip().encode("latin-1")
        if self.operator and hmac.compare_digest(given, self.operator.encode()):
            return "operator"
        return "client" if not self.client or hmac.compare_digest(given, self.client.encode()) else None
