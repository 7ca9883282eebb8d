"""The dense layer, with one copy of its weights per seed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from probeline._util.hardware import has_onednn, onednn_linear


class Seeds:
    """One random stream per seed, so a seed's initial weights do not depend on the other seeds."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._streams = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __len__(self) -> int:
        return len(self._streams)

    def uniform(self, *shape: int, bound: float) -> nn.Parameter:
        """A `[seeds, *shape]` parameter drawn between `-bound` and `bound`."""
        draws = [torch.empty(shape).uniform_(-bound, bound, generator=stream) for stream in self._streams]
        return nn.Parameter(torch.stack(draws))

    def constant(self, *shape: int, value: float) -> nn.Parameter:
        return nn.Parameter(torch.full((len(self), *shape), value))


class Dense(nn.Module):
    """`[n, inputs]` shared by all seeds, or `[n, seeds, inputs]`, to `[n, seeds, outputs]`, in the input's dtype."""

    def __init__(self, seeds: Seeds, inputs: int, outputs: int, *, bias: bool = True, relu: bool = False) -> None:
        super().__init__()
        self.weight = seeds.uniform(outputs, inputs, bound=inputs**-0.5)
        self.bias = seeds.constant(outputs, value=0.0) if bias else None
        self.relu = relu

    def forward(self, x: Tensor, *then: "Dense") -> Tensor:
        """Apply this layer, then the others. Their weights are multiplied first, so each token needs one product."""
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        last = self
        for layer in then:
            if last.relu:
                raise ValueError("Layers cannot be folded across a ReLU.")
            weight, last = layer.weight @ weight, layer
            bias = None if bias is None else (layer.weight @ bias[..., None])[..., 0]
            if layer.bias is not None:
                bias = layer.bias if bias is None else bias + layer.bias
        return _Affine.apply(x, weight, bias, last.relu)


class _Affine(torch.autograd.Function):
    """A linear layer whose output is stored as `[seeds, outputs, n]`, so that neither pass has to copy it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        weight = weight.to(x.dtype)
        if x.ndim == 2:
            out = _times_transposed(weight.flatten(0, 1), x).unflatten(0, weight.shape[:2])
        else:
            out = torch.bmm(weight, x.permute(1, 2, 0))
        if bias is not None:
            out += bias.to(x.dtype)[..., None]
        if relu:
            out.relu_()
        ctx.save_for_backward(x, weight, out if relu else None)
        return out.permute(2, 0, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, out = ctx.saved_tensors
        grad = grad.permute(1, 2, 0).contiguous()
        if out is not None:
            grad = torch.ops.aten.threshold_backward(grad, out, 0)
        x_grad = None
        if ctx.needs_input_grad[0]:
            x_grad = torch.bmm(weight.mT, grad).permute(2, 0, 1)
            x_grad = x_grad.sum(1) if x.ndim == 2 else x_grad
        if x.ndim == 2:
            weight_grad = _times_transposed(grad.flatten(0, 1), x.T).view_as(weight)
        else:
            weight_grad = torch.bmm(grad, x.transpose(0, 1))
        return x_grad, weight_grad, grad.sum(-1) if ctx.needs_input_grad[2] else None, None


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    return onednn_linear(a, b) if a.dtype == torch.float32 and has_onednn(a) else a @ b.T
