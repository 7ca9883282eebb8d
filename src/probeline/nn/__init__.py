"""The parts that architectures are made of. Tensors are `[tokens or rows, seeds, features]`."""

from probeline.nn.aggregations import Aggregation, Max, Mean, Softmax, State
from probeline.nn.layers import Dense, Seeds
from probeline.nn.scaling import Scaler
from probeline.nn.smoothers import EmaMax, RollingMax

__all__ = [
    "Aggregation",
    "Dense",
    "EmaMax",
    "Max",
    "Mean",
    "RollingMax",
    "Scaler",
    "Seeds",
    "Softmax",
    "State",
]
