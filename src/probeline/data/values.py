"""Cells of any source as plain JSON values, so that the other readers meet only those."""

import base64
import datetime
import decimal
import enum
import json
import math
import numbers
import re
import reprlib
import unicodedata
import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any

from probeline._util.errors import ProbelineError
from probeline.data.rows import Message

JSON_LIST = re.compile(r"\s*\[\s*(\{|\]\s*$)")
DEEPEST = 100
TOO_DEEP = f"it is nested more than {DEEPEST} levels deep. Flatten it"


def fold(name: str) -> str:
    """The form in which names and words are compared."""
    return composed(name).strip().casefold()


def composed(text: str) -> str:
    """One spelling for an accented letter, which some systems save as a letter and an accent."""
    return unicodedata.normalize("NFC", text)


def snake(name: str) -> str:
    """A name of several words, such as `Input Tokens`, as `input_tokens`."""
    return "_".join(fold(name).replace("-", " ").split())


def blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def show(value: Any) -> str:
    """A user's value for a message: quoted, short, and free of terminal control characters."""
    return repr(value if len(value) <= 60 else value[:60] + "...") if isinstance(value, str) else reprlib.repr(value)


def written(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain(value: Any, depth: int = 0) -> Any:
    """`value` made of dicts, lists, valid Unicode, finite numbers, booleans and None."""
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, str):
        # Tokenizers refuse lone surrogates, which text cut in mid-emoji holds. They become U+FFFD.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if depth > DEEPEST:
        raise ProbelineError(TOO_DEEP)
    if isinstance(value, (dict, Mapping)):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, depth + 1) for item in value]
    return plain(_unwrap(value), depth + 1)


def _unwrap(value: Any) -> Any:
    if isinstance(value, Message):
        return value.to_openai()
    if isinstance(value, enum.Enum):
        return value.value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if hasattr(value, "tolist"):  # NumPy and torch
        return value.tolist()
    if hasattr(value, "model_dump"):  # the openai client's messages
        return value.model_dump()
    if isinstance(value, datetime.date | datetime.time | decimal.Decimal | uuid.UUID | numbers.Number):
        return str(value)
    # Wrapped, so that the description of an object is never taken for a row's text.
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    return {type(value).__name__: str(value)}


def decoded(cell: Any) -> Any:
    """A cell, which in a CSV file holds its list as JSON."""
    if not (isinstance(cell, str) and JSON_LIST.match(cell)):
        return cell
    try:
        return plain(JSON.decode(cell))
    except RecursionError:
        raise ProbelineError(TOO_DEEP) from None
    except ValueError as error:
        raise ProbelineError(f"the list is not valid JSON ({error}). Write it with json.dumps") from None


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dict of the pairs. A repeated name is refused, because one of its values would go unread."""
    cells = dict(pairs)
    if len(cells) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ProbelineError(f"the name {show(name)} appears twice. Rename or remove one")
    return cells


# Not strict, so that a tab or a line break typed into a string is kept.
JSON = json.JSONDecoder(object_pairs_hook=unique, strict=False)
