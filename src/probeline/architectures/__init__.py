"""Probe architectures. To add one, write a subclass of `Architecture` in `built_in.py`."""

from probeline.architectures import built_in
from probeline.architectures.base import ARCHITECTURES, Architecture, build

__all__ = ["ARCHITECTURES", "Architecture", "build", "built_in"]
