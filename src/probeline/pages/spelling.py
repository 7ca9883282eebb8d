"""The text of template tokens, of which a store holds only the ids."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from probeline.activations.model_files import hashes
from probeline.activations.source import Source
from probeline.errors import ProbelineError
from probeline.pages.text import Spelling

TOKENIZER = "tokenizer.json"


def spelling(source: Source) -> Spelling:
    """Decode with the model's tokenizer if it is on this machine, or else give the id. Nothing is downloaded."""
    if path := _tokenizer_file(source):
        from tokenizers import Tokenizer

        with suppress(ProbelineError):
            if hashes(path.parent)["template"] == source.template:
                tokenizer = Tokenizer.from_file(str(path))
                return cache(lambda token: tokenizer.decode([token], skip_special_tokens=False) or " ")
    return " #{}".format


def _tokenizer_file(source: Source) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if source.model is None or source.template is None:
        return None
    if (path := Path(source.model, TOKENIZER)).is_file():
        return path
    with suppress(ValueError):
        if isinstance(cached := try_to_load_from_cache(source.model, TOKENIZER, revision=source.revision), str):
            return Path(cached)
    return None
