"""Settings for sharing a probe."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ShareConfig:
    """What a shared probe says, and to whom."""

    about: str | None = None
    """One line for the card, on what the probe detects."""
    public: bool = False
    """Upload to a public repository. Default: a private one."""
    model_name: str | None = None
    """The model's name on the Hub, if the probe was trained on a local copy."""
    keep_prompt: bool = False
    """Keep the judge's prompt in a cascade policy."""
    keep_fingerprints: bool = False
    """Keep the hashes of the training rows, with which anyone can test whether a text was among them."""
