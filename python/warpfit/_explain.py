"""What would run, on GPUs that need not be present."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from . import _core


def explain(
    op: str,
    *,
    m: int,
    n: int,
    k: int,
    dtype: torch.dtype | str = "bf16",
    format: str | None = None,
    activation: str | None = None,
    gated: bool = False,
    bias: bool = False,
    residual: bool = False,
    quantize_input: bool | None = None,
    gpu: str | float | Sequence[str | float] = (),
    nvrtc: str | float | None = None,
    driver: str | float | None = None,
) -> dict[str, Any]:
    """The answer of `warpfit explain --json`, whose options these are. "plans" has one element for each GPU.

    `gpu` holds product names or capabilities, in a sequence or separated by commas. The default is this machine's.
    """
    if str(op).strip().lower() != "linear":
        raise ValueError(f"op is {op!r}; expected 'linear'")
    for name, size in (("m", m), ("n", n), ("k", k)):
        if not isinstance(size, int):
            raise TypeError(f"{name} is {size!r}; expected an integer")
        if size.bit_length() > 62:
            raise ValueError(f"{name} is {size}; expected 1 to 2^31 - 1")
    gpus = str(gpu).split(",") if isinstance(gpu, str | float) else [str(name) for name in gpu]
    nvrtc, driver = [None if version is None else str(version) for version in (nvrtc, driver)]
    options = (activation, gated, bias, residual, quantize_input)
    answer: dict[str, Any] = json.loads(
        _core.explain_linear(m, n, k, str(dtype), format, *options, gpus, nvrtc, driver)
    )
    return answer


def features(device: torch.device | str | int) -> frozenset[str]:
    """What one of this machine's devices does natively, such as "wgmma" or "fp8_tensor_cores"."""
    device = torch.device(device)
    if device.type == "cpu":
        return frozenset()
    if device.type != "cuda":
        raise ValueError(f"device is {device}; expected cpu or cuda")
    return frozenset(_core.features(torch.cuda.current_device() if device.index is None else device.index))
