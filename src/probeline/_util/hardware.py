"""What the machine is fast at."""

from functools import cache

import torch
from torch import Tensor

from probeline._util.errors import ProbelineError

SHAPE_STEP = 128
"""Token counts are rounded up to this, because oneDNN compiles a kernel (1 ms) for each new shape."""


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or else the accelerator if there is one."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ProbelineError(f"Cannot use the device {name!r} here. Try cpu, cuda or mps.") from error


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "cpu":
        flags = torch.cpu.get_capabilities()
        native = any(flags.get(name) for name in ("avx512_bf16", "amx_bf16"))
    else:
        native = False
    return torch.bfloat16 if native else torch.float32


def has_onednn(tensor: Tensor) -> bool:
    """Whether oneDNN can multiply this tensor. torch's own float32 product runs at half its speed on AMD."""
    return (
        tensor.is_cpu
        and tensor.dtype in (torch.float32, fast_dtype(tensor.device))
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, without gradients."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def rounded_up(tokens: int, step: int = SHAPE_STEP) -> int:
    return -(-tokens // step) * step
