"""A trained probe: weights, threshold, and the record of what it reads."""

import copy
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from probeline._util import files
from probeline._util.errors import ProbelineError, some
from probeline._util.options import parse_record
from probeline._util.outputs import PROBE, check_outputs
from probeline.architectures import Architecture, build, evolved
from probeline.data import Row
from probeline.nn import Scaler
from probeline.nn.segments import Segments
from probeline.probe import hub, sharing
from probeline.probe.config import ShareConfig
from probeline.probe.record import ProbeRecord
from probeline.probe.scoring import Stream, Trace, score_stream, trace_row

CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    record: ProbeRecord
    network: Architecture
    """Every seed of `record.seeds`, on the CPU."""
    scaler: Scaler
    seen: np.ndarray
    """The `seen_hashes` of the rows that trained or thresholded it, which never count as test evidence."""
    stem: str | None = None
    """The stem of the file, folder or address that it was loaded from."""

    def __str__(self) -> str:
        record = self.record
        layers = ",".join(map(str, record.source.layers))
        facts = [
            f"{record.architecture} on layer {layers} of {record.source}",
            f"threshold {record.threshold:.3f}",
        ]
        if record.operating_point:
            facts.append(str(record.operating_point))
        if record.validation_error is not None:
            facts.append(f"weighted validation error {record.validation_error:.2%}")
        if record.peak_threshold is not None:
            rates = f": {record.peak_operating_point}" if record.peak_operating_point else ""
            facts.append(f"watches responses (live threshold {record.peak_threshold:.3f}{rates})")
        if promise := record.promise:
            facts.append(
                f"false alarms at most {100 * promise.max_fpr:g}% with {promise.confidence:.0%} confidence "
                f"({promise.rows:,} calibration rows)"
            )
        if record.policy:
            facts.append("with a cascade policy")
        return ", ".join(facts)

    def __repr__(self) -> str:
        return f"Probe({self})"

    @property
    def name(self) -> str:
        """The name in its record. Without one, its file's stem, or its architecture until it is saved."""
        return self.record.name or self.stem or self.record.architecture

    @cached_property
    def hash(self) -> str:
        """Twelve hex digits that follow its weights and thresholds, and survive copying, renaming and sharing."""
        return probe_hash(self.record, _modules(self.network, self.scaler).state_dict())

    @property
    def threshold(self) -> float:
        return self.record.threshold

    @cached_property
    def _members(self) -> Architecture:
        return self.network.take(self.record.members)

    def stream(self, device: torch.device | str = CPU) -> Stream:
        """Start scoring one sequence token by token."""
        return Stream(*self.parts(torch.device(device)))

    def trace(self, pieces: Iterable[Tensor], device: torch.device = CPU) -> Trace:
        """Follow one row token by token. `pieces` are its `[tokens, width]` activations, in order."""
        return trace_row(*self.parts(device), pieces)

    def seed_logits(
        self,
        pieces: Iterable[tuple[int, Tensor]],
        rows: Sequence[Row],
        device: torch.device = CPU,
        *,
        every_seed: bool = False,
    ) -> np.ndarray:
        """`[rows, members]`, or `[rows, seeds]`. See `score_stream` for `pieces`."""
        return finite(score_stream(*self.parts(device, every_seed), pieces, len(rows)), rows)

    def parts(self, device: torch.device, every_seed: bool = False) -> tuple[Architecture, Scaler]:
        """The network and scaler on `device`. The mean of the network's logits is the probe's, unless `every_seed`."""
        network = self.network if every_seed else self._members
        if device == CPU:
            return network, self.scaler
        return copy.deepcopy(network).to(device), copy.deepcopy(self.scaler).to(device)

    def save(self, path: files.PathLike) -> None:
        """Write a file, or share the probe in the private repository `hf://owner/name`."""
        if hub.address_in(path):
            self.share(path, ShareConfig())
        else:
            check_outputs((path, PROBE), inputs=[self.record.source.model])
            record = self.record
            if record.name is None:
                record = replace(record, name=Path(path).stem, named_after_file=True)
            files.write(path, replace(self, record=record).to_bytes(), private=False)

    def share(self, place: files.PathLike, config: ShareConfig) -> None:
        """Write the probe and its model card to a folder, or upload them to `hf://owner/name`."""

        def serialise(record: ProbeRecord, with_seen: bool) -> bytes:
            return replace(self, record=record, seen=self.seen if with_seen else self.seen[:0]).to_bytes()

        has_seen = config.keep_fingerprints and len(self.seen) > 0
        sharing.share(self.record, serialise, place, replace(config, keep_fingerprints=has_seen))

    def to_bytes(self) -> bytes:
        tensors = {**_modules(self.network, self.scaler).state_dict(), "seen": torch.tensor(self.seen)}
        if not self.network.built_in():
            tensors["witness"] = _witness(self.network, self.record.width)
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        record = TypeAdapter(ProbeRecord).dump_json(self.record).decode()
        tensors["checksum"] = _checksum(record, tensors)
        return safetensors.torch.save(tensors, {"probeline": record})

    @classmethod
    def load(cls, path: files.PathLike, trust: files.PathLike | None = None) -> "Probe":
        """`trust` is the file with the code of an evolved or a user's architecture, which is then run."""
        stem, path = Path(path).stem, hub.probe_file(path)
        record, tensors, seen, witness = read_probe_file(path)
        evolved.admit(record.architecture, trust, path)
        network = build(record.architecture, [each.seed for each in record.seeds], record.width, record.options)
        scaler = Scaler(record.width)
        try:
            _modules(network, scaler).load_state_dict(tensors)
            network.eval().requires_grad_(False)
            if witness is not None:
                torch.testing.assert_close(_witness(network, record.width), witness, rtol=1e-3, atol=1e-3)
        except (RuntimeError, AssertionError) as error:
            raise ProbelineError(
                f"{path} was saved with another definition of {record.architecture}. Restore that code, or train again."
            ) from error
        return cls(record, network, scaler, seen, stem)


class ProbeFile(NamedTuple):
    record: ProbeRecord
    weights: dict[str, Tensor]
    """Those of the network and the scaler."""
    seen: np.ndarray
    witness: Tensor | None


def read_probe_file(path: files.PathLike) -> ProbeFile:
    """The checked content of a local file. No architecture is built, so none of a user's code runs."""
    if not Path(path).is_file():
        raise ProbelineError(f"There is no probe file at {path}. Make one with train.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {})["probeline"]
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        checksum = tensors.pop("checksum")
    except (safetensors.SafetensorError, KeyError) as error:
        raise ProbelineError(f"{path} is not a probe file, or is damaged ({error}).") from error
    record = parse_record(ProbeRecord, text, path)
    if checksum.tolist() != _checksum(text, tensors).tolist():
        raise ProbelineError(f"{path} is damaged: its content does not match its checksum. Restore a copy.")
    if "seen" not in tensors or not record.members or not set(record.members) <= set(range(len(record.seeds))):
        raise ProbelineError(f"{path} is damaged: it lacks its seen rows, or a member's seed. Restore a copy.")
    seen, witness = tensors.pop("seen").numpy(), tensors.pop("witness", None)
    return ProbeFile(record, tensors, seen, witness)


def probe_hash(record: ProbeRecord, weights: dict[str, Tensor]) -> str:
    """Audit logs hold this hash, so what goes into it must never change."""
    reads = record.architecture, record.options, record.members, record.source.layers, record.source.roles
    band = record.policy and (record.policy.low, record.policy.high)
    facts = json.dumps([reads, record.threshold, record.peak_threshold, band], sort_keys=True)
    return bytes(_checksum(facts, weights).tolist()).hex()[:12]


def finite(logits: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
    """The logits, unless a row could not be read."""
    if unread := [rows[at].id for at in np.flatnonzero(~np.isfinite(logits).all(1)).tolist()]:
        raise ProbelineError(
            f"Rows {some(unread)} have activations that are not finite, so they cannot be scored. "
            "Compute them again in bfloat16 or float32."
        )
    return logits


def _modules(network: Architecture, scaler: Scaler) -> nn.Module:
    return nn.ModuleDict({"network": network, "scaler": scaler})


@torch.no_grad()
def _witness(network: Architecture, width: int) -> Tensor:
    """Logits on fixed input. A user's code lies outside the file, and these show whether it still computes the same."""
    rows = Segments.of([1, 7, 120])
    x = torch.arange(rows.tokens * width, dtype=torch.float64).square().sin().float()
    return network(x.view(-1, width), rows)


def _checksum(record: str, tensors: dict[str, Tensor]) -> Tensor:
    hashed = hashlib.sha256(record.encode())
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        hashed.update(tensor.flatten().view(torch.uint8).numpy().data)
    return torch.tensor(list(hashed.digest()), dtype=torch.uint8)
