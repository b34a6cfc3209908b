"""What would run, on GPUs that need not be present."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from . import _core
from ._attention import sides_of

type _Machines = tuple[list[str], str | None, str | None]


def explain(
    op: str,
    *,
    gpu: str | float | Sequence[str | float] = (),
    nvrtc: str | float | None = None,
    driver: str | float | None = None,
    **shape: Any,
) -> dict[str, Any]:
    """The answer of `warpfit explain --json`, whose options these are. "plans" has one element for each GPU.

    "linear" needs `m`, `n` and `k`, and "attention" needs `heads`, `seq` and `head_dim`. `gpu` holds product names or
    capabilities, in a sequence or separated by commas. The default is this machine's.
    """
    name = str(op).strip().lower()
    if name not in ("linear", "attention"):
        raise ValueError(f"op is {op!r}; expected 'linear' or 'attention'")
    gpus = str(gpu).split(",") if isinstance(gpu, str | float) else [str(each) for each in gpu]
    nvrtc, driver = [None if version is None else str(version) for version in (nvrtc, driver)]
    machines = gpus, nvrtc, driver
    return _explain_linear(machines, **shape) if name == "linear" else _explain_attention(machines, **shape)


def _explain_linear(
    machines: _Machines,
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
) -> dict[str, Any]:
    _check_sizes({"m": m, "n": n, "k": k})
    options = (activation, gated, bias, residual, quantize_input)
    return dict(json.loads(_core.explain_linear(m, n, k, str(dtype), format, *options, *machines)))


def _explain_attention(
    machines: _Machines,
    *,
    batch: int = 1,
    heads: int,
    kv_heads: int | None = None,
    seq: int,
    kv_seq: int | None = None,
    head_dim: int,
    dtype: torch.dtype | str = "bf16",
    causal: bool = False,
    window: int | Sequence[int | None] | None = None,
    backward: bool = False,
) -> dict[str, Any]:
    sizes = {
        "batch": batch,
        "heads": heads,
        "kv_heads": heads if kv_heads is None else kv_heads,
        "seq": seq,
        "kv_seq": seq if kv_seq is None else kv_seq,
        "head_dim": head_dim,
    }
    _check_sizes(sizes)
    options = (str(dtype), bool(causal), *sides_of("window", window), bool(backward))
    return dict(json.loads(_core.explain_attention(list(sizes.values()), *options, *machines)))


def _check_sizes(sizes: dict[str, int]) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int):
            raise TypeError(f"{name} is {size!r}; expected an integer")
        if size.bit_length() > 62:
            raise ValueError(f"{name} is {size}; expected 1 to 2^31 - 1")


def features(device: torch.device | str | int) -> frozenset[str]:
    """What one of this machine's devices does natively, such as "wgmma" or "fp8_tensor_cores"."""
    device = torch.device(device)
    if device.type == "cpu":
        return frozenset()
    if device.type != "cuda":
        raise ValueError(f"device is {device}; expected cpu or cuda")
    return frozenset(_core.features(torch.cuda.current_device() if device.index is None else device.index))
