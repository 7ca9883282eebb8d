"""Which LLM to ask, and how hard."""

import ipaddress
import math
from dataclasses import dataclass
from urllib.parse import urlsplit

from probeline._util.errors import ProbelineError, within

MOST_CONCURRENT, MOST_RETRIES = 512, 20


@dataclass(frozen=True, kw_only=True)
class LLMConfig:
    """Which LLM to ask. No text leaves the machine without `endpoint`."""

    llm: str | None = None
    """The model's name at the endpoint. Without --endpoint, a Hugging Face model or folder to run here."""
    endpoint: str | None = None
    """The base URL of an OpenAI-compatible server, as in http://127.0.0.1:8080/v1. Your text is sent to it."""
    key_variable: str | None = None
    """The environment variable that holds the key. Default: PROBELINE_API_KEY, and for OpenAI's own endpoint
    OPENAI_API_KEY."""
    concurrency: int = 8
    """The most requests under way at once."""
    timeout: float = 60
    """Seconds to wait for the endpoint, on each try."""
    retries: int = 3
    """Further tries after a time-out, a rate limit or a server error."""
    input_price: float | None = None
    """The price of a million input tokens."""
    output_price: float | None = None
    """The price of a million output tokens."""
    no_cache: bool = False
    """Neither read nor keep replies on disk."""

    def __post_init__(self) -> None:
        within("--concurrency", self.concurrency, 1, MOST_CONCURRENT)
        within("--retries", self.retries, 0, MOST_RETRIES)
        if not 0 < self.timeout <= 86400:
            raise ProbelineError(f"--timeout must be above 0 and at most 86400 seconds, not {self.timeout}.")
        if not all(0 <= (price or 0) < math.inf for price in (self.input_price, self.output_price)):
            raise ProbelineError("--input-price and --output-price must be finite, and not negative.")
        if self.endpoint is not None:
            _check_url(self.endpoint)

    @property
    def named(self) -> bool:
        """Whether the user has named an LLM at all."""
        return self.llm is not None or self.endpoint is not None

    def cost(self, input_tokens: float, output_tokens: float) -> float | None:
        if self.input_price is None and self.output_price is None:
            return None
        return (input_tokens * (self.input_price or 0) + output_tokens * (self.output_price or 0)) / 1e6


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_url(endpoint: str) -> None:
    # These messages leave the URL out, since it may hold a key.
    try:
        url = urlsplit(endpoint)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0 and endpoint.isprintable()
    except ValueError:
        sound = False
    if not sound:
        raise ProbelineError("--endpoint must be a URL such as http://127.0.0.1:8080/v1.")
    if "@" in url.netloc or url.query:
        raise ProbelineError("--endpoint must hold no password or query. Put the key in PROBELINE_API_KEY.")
