"""Turn labelled conversations into an activation-probe monitor for a language model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probeline._util.errors import ProbelineError as ProbelineError
    from probeline.activations.store.store import Store as Store
    from probeline.api.calibrate import calibrate as calibrate
    from probeline.api.cascade import cascade as cascade
    from probeline.api.compare import compare as compare
    from probeline.api.evaluate import evaluate as evaluate
    from probeline.api.extract import extract as extract
    from probeline.api.extract import import_activations as import_activations
    from probeline.api.info import info as info
    from probeline.api.judge import judge as judge
    from probeline.api.layers import layers as layers
    from probeline.api.leave_one_out import leave_one_out as leave_one_out
    from probeline.api.mark import mark as mark
    from probeline.api.score import CombinedScore as CombinedScore
    from probeline.api.score import Score as Score
    from probeline.api.score import iter_scores as iter_scores
    from probeline.api.score import score as score
    from probeline.api.search import search as search
    from probeline.api.share import share as share
    from probeline.api.show import show as show
    from probeline.api.stress import stress as stress
    from probeline.api.train import train as train
    from probeline.api.tune import tune as tune
    from probeline.architectures import Architecture as Architecture
    from probeline.estimator import ProbeClassifier as ProbeClassifier
    from probeline.metrics import ErrorWeights as ErrorWeights
    from probeline.monitor import Monitor as Monitor
    from probeline.probe.probe import Probe as Probe

# Names load on first use, so that importing the package does not import torch.
_HOMES = {
    "Architecture": "architectures",
    "CombinedScore": "api.score",
    "ErrorWeights": "metrics",
    "Monitor": "monitor",
    "Probe": "probe.probe",
    "ProbeClassifier": "estimator",
    "ProbelineError": "_util.errors",
    "Score": "api.score",
    "Store": "activations.store.store",
    "calibrate": "api.calibrate",
    "cascade": "api.cascade",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "extract": "api.extract",
    "import_activations": "api.extract",
    "info": "api.info",
    "iter_scores": "api.score",
    "judge": "api.judge",
    "layers": "api.layers",
    "leave_one_out": "api.leave_one_out",
    "mark": "api.mark",
    "score": "api.score",
    "search": "api.search",
    "share": "api.share",
    "show": "api.show",
    "stress": "api.stress",
    "train": "api.train",
    "tune": "api.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'probeline' has no attribute {name!r}")
    return getattr(import_module(f"probeline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
