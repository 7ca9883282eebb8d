"""The trained, frozen probe and its file."""

from probeline.probe.probe import Probe
from probeline.probe.record import Record, SeedResult
from probeline.probe.scoring import score_stream
from probeline.probe.stream import Stream

__all__ = ["Probe", "Record", "SeedResult", "Stream", "score_stream"]
