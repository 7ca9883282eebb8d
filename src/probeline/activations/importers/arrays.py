"""Activations that were computed elsewhere."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeline._util.errors import ProbelineError
from probeline.activations.store.shards import Piece
from probeline.activations.tokens import TEMPLATE


def is_arrays(data: Any) -> bool:
    """Whether `data` holds activations rather than rows."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, Tensor) or (isinstance(first, np.ndarray) and first.dtype.kind in "fiu")


def as_rows(data: Any, mask: Any = None) -> list[Tensor]:
    """One `[tokens, width]` per row, from such a list, `[rows, tokens, width]` or `[rows, width]`."""
    if getattr(data, "ndim", 2) < 2 or not len(data):
        raise ProbelineError("Activations must be [rows, width], [rows, tokens, width] or a list of [tokens, width].")
    if mask is not None and (len(mask) != len(data) or any(len(a) != len(b) for a, b in zip(mask, data, strict=True))):
        raise ProbelineError("The mask must be [rows, tokens], like the activations.")
    rows: list[Tensor] = []
    for index, given in enumerate(data):
        try:
            row = torch.atleast_2d(_tensor(given))
            kept = None if mask is None else _tensor(mask[index])
        except (TypeError, ValueError, BufferError) as error:
            raise ProbelineError(f"Row {index} is not an array of numbers ({error}).") from error
        if kept is not None:
            # An additive mask is 0 at the real tokens, so it would keep exactly the padding.
            if kept.shape != row.shape[:1] or not ((kept == 0) | (kept == 1)).all():
                raise ProbelineError(f"Row {index} needs a mask with 1 for each real token and 0 for padding.")
            row = row[kept.bool()]
        if row.ndim != 2 or not row.numel() or (rows and row.shape[1] != rows[0].shape[1]):
            raise ProbelineError(
                f"Row {index} has activations of shape {list(row.shape)}. Each row needs [tokens, width], "
                "with at least one token and the same width as the others."
            )
        rows.append(row)
    return rows


def digest(row: Tensor, name: object) -> str:
    """Hash a row's values, whatever their dtype, and refuse those that are not finite."""
    hashed = hashlib.sha256(str(row.shape[1]).encode())
    for part in row.split(4096):
        values = part.float().contiguous()
        if not values.sum().isfinite():
            raise ProbelineError(
                f"Row {name} has activations that are not finite. If they overflowed in float16, "
                "compute them in bfloat16 or float32."
            )
        hashed.update(values.numpy())
    return hashed.hexdigest()[:32]


def pieces(keys: Sequence[str], rows: Sequence[Tensor], layers: int) -> Iterator[Piece]:
    """Rows as pieces for a store. Several layers stand side by side in the width."""
    if rows[0].shape[1] % layers:
        raise ProbelineError(f"A width of {rows[0].shape[1]} cannot hold {layers} layers side by side.")
    for key, row in zip(keys, rows, strict=True):
        table = np.broadcast_to(np.array([-1, TEMPLATE, -1, 0, 0], np.int32), (len(row), 5))
        yield Piece(key, 0, len(row), row.unflatten(1, (layers, -1)).transpose(0, 1), table)


def _tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        # DLPack takes read-only arrays, such as memory maps, without a copy.
        array = np.ascontiguousarray(values)
        values = torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)
    tensor: Tensor = values.detach().cpu()
    return tensor if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.float()
