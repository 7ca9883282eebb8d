from probeline.architectures.linear import Linear
from probeline.errors import ProbelineError
from probeline.nn import EmaMax, Seeds


class Ema(Linear, name="ema"):
    """Trained as `linear`, scored by the peak of a moving average."""

    def __init__(self, seeds: Seeds, width: int, alpha: float = 0.5) -> None:
        super().__init__(seeds, width)
        if not 0 < alpha <= 1:
            raise ProbelineError(f"The option alpha of ema must be above 0 and at most 1, not {alpha}.")
        self.swapped = EmaMax(alpha)
