"""What training minimises."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from probeline.architectures import Architecture
from probeline.nn import Max
from probeline.ragged import Segments
from probeline.training.recipes import Recipe


def loss(network: Architecture, scores: Tensor, rows: Segments, labels: Tensor, recipe: Recipe) -> Tensor:
    """The sum over rows and seeds, from `[tokens, seeds, channels]` scores and `[rows]` labels."""
    total = _cross_entropy(network.logits(network.active.update(scores, rows)), labels).sum()
    if recipe.token_loss and isinstance(network.active, Max):
        total = total + recipe.token_loss * _token_loss(network, scores, rows, labels)
    return total


def _token_loss(network: Architecture, scores: Tensor, rows: Segments, labels: Tensor) -> Tensor:
    """Each window's own loss, weighted by the softmax of its logit within the row.

    Heads peak in different places, and a long harmless row offers each of them a good one. This makes them agree:
    one window must carry a positive row by itself.
    """
    logits = network.readout(network.active.local(scores, rows=rows)) + network.bias
    weights = (logits - logits.detach().gather(0, rows.argmax(logits))[rows.row]).exp()
    return (rows.sum(weights * _cross_entropy(logits, labels[rows.row])) / rows.sum(weights)).sum()


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, labels[:, None].expand_as(logits), reduction="none")
