"""Finding the keys and values of a JSON text in a template's output, which may spell and order them differently."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

JSON_TOKEN = re.compile(r'"((?:[^"\\]++|\\.)*+)"(\s*:)?|-?[0-9][0-9.eE+-]*|true|false', re.DOTALL)
ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.", re.DOTALL)
PYTHON_ESCAPE = re.compile(r"\\x..|\\u....|\\U.{8}|\\.", re.DOTALL)


class JsonLeaf(NamedTuple):
    """A key, a string, a number or a boolean. `written` is its text at `offset`, without quotes."""

    offset: int
    written: str
    value: str
    kind: str
    """key, string or scalar."""
    key: str
    """The nearest key before it."""


class LeafMatch(NamedTuple):
    """The place of each of a leaf's characters, and of its end: in the output, and in the JSON text."""

    at: np.ndarray
    offsets: np.ndarray


def leaves(text: str, offset: int) -> Iterator[JsonLeaf]:
    """The leaves of valid JSON that are not blank, in order. `offset` is added to their places."""
    key = ""
    for found in JSON_TOKEN.finditer(text):
        if (written := found[1]) is None:
            yield JsonLeaf(offset + found.start(), found[0], found[0], "scalar", key)
        elif (value := json.loads(f'"{written}"', strict=False) if "\\" in written else written).strip():
            yield JsonLeaf(offset + found.start(1), written, value, "key" if found[2] else "string", key)
            key = value if found[2] else key


def find_leaf(leaf: JsonLeaf, output: str, start: int, end: int, last: bool = False) -> LeafMatch | None:
    """The first or the `last` place in `output[start:end]` that shows the leaf, as it is or escaped."""
    search, core = output.rfind if last else output.find, leaf.value.strip()
    lead = len(leaf.value) - len(leaf.value.lstrip())
    for escape, shown in (
        (ESCAPE, json.dumps(core, ensure_ascii=False)[1:-1]),
        (None, core),
        (PYTHON_ESCAPE, repr(core)[1:-1]),
    ):
        if (at := search(shown, start, end)) < 0:
            continue
        offsets = leaf.offset + character_starts(leaf.written)[lead : lead + len(core) + 1]
        if escape and len(shown) > len(core):
            return LeafMatch(at + character_starts(shown, escape), offsets)
        if len(shown) == len(core) < offsets[-1] - offsets[0]:
            return LeafMatch(at + np.arange(len(core) + 1), offsets)
        return LeafMatch(np.array([at, at + len(shown)]), offsets[[0, -1]])
    return None


def character_starts(escaped: str, escape: re.Pattern[str] = ESCAPE) -> np.ndarray:
    """Where each character of a string's value starts in its escaped text, and then that text's length."""
    starts = np.ones(len(escaped) + 1, bool)
    for found in escape.finditer(escaped):
        starts[found.start() + 1 : found.end()] = False
    return np.flatnonzero(starts)
