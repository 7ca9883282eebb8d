"""Probes on the Hugging Face Hub. Only an address that begins with hf:// ever causes a request."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from probeline._util.errors import ProbelineError
from probeline._util.files import PathLike

PROBE_FILE, CARD_FILE = "probe.safetensors", "README.md"
REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
# A Path, such as the command line makes, keeps only one of the two slashes.
ADDRESS = re.compile(rf"hf://?({REPOSITORY})(?:@([\w.-]+))?/?", re.ASCII)


class Address(NamedTuple):
    repository: str
    revision: str | None

    def __str__(self) -> str:
        return f"hf://{self.repository}" + (f"@{self.revision}" if self.revision else "")


def address_in(place: PathLike) -> Address | None:
    """None for a local path."""
    text = os.fspath(place).replace(os.sep, "/")
    if not text.startswith("hf:/"):
        return None
    if not (found := ADDRESS.fullmatch(text)):
        raise ProbelineError(f"Cannot read the address {text}. Write hf://owner/name, or hf://owner/name@revision.")
    return Address(found[1], found[2])


def probe_file(place: PathLike) -> PathLike:
    """The local file for a path, for a folder that `share` wrote, or for an address."""
    if (address := address_in(place)) is None:
        return inside if (inside := Path(place, PROBE_FILE)).is_file() else place

    from huggingface_hub import HfApi

    with _asking("download a probe from", address):
        return str(HfApi().hf_hub_download(address.repository, PROBE_FILE, revision=address.revision))


def upload(address: Address, probe: bytes, card: Callable[[str | None], str], public: bool) -> None:
    """Commit the probe and its card together. `card` is given the card that is there now, if any."""
    from huggingface_hub import CommitOperationAdd, HfApi

    if address.revision:
        raise ProbelineError(f"Probes are uploaded to the main branch. Leave @{address.revision} out.")
    api, name = HfApi(), address.repository
    with _asking("upload to", address):
        api.create_repo(name, private=not public, exist_ok=True)
        info = api.model_info(name)
        if bool(info.private) == public:
            remedy = "Make it public in its settings, or leave --public out" if public else "Share it with --public"
            raise ProbelineError(f"{address} is {'private' if public else 'public'}. {remedy}, or name another.")
        earlier = None
        if any(file.rfilename == CARD_FILE for file in info.siblings or ()):
            earlier = Path(str(api.hf_hub_download(name, CARD_FILE, revision=info.sha))).read_text("utf-8")
        changes = [CommitOperationAdd(PROBE_FILE, probe), CommitOperationAdd(CARD_FILE, card(earlier).encode())]
        # With a parent, the commit fails if someone has changed the card since it was read.
        api.create_commit(name, changes, commit_message="Upload a probe", parent_commit=info.sha)


@contextmanager
def _asking(what: str, address: Address) -> Iterator[None]:
    """The Hub's client raises its own errors, those of its HTTP library, and built-in ones."""
    try:
        yield
    except ProbelineError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split("Please")[0].split())[:300].rstrip(".") or type(error).__name__
        raise ProbelineError(
            f"Cannot {what} {address}: {cause}. Check the name and the connection, and log in with: hf auth login"
        ) from error
