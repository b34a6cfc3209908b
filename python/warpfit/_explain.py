"""What would run, on GPUs that need not be present."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from . import _core
from ._attention import sides_of

type _Machines = tuple[list[str], str | None, str | None]


def explain(
    op: str = "model",
    *,
    gpu: str | float | Sequence[str | float] = (),
    nvrtc: str | float | None = None,
    driver: str | float | None = None,
    **shape: Any,
) -> dict[str, Any]:
    """The answer of `warpfit explain --json`, whose options these are. "plans" has one element for each GPU.

    "linear" needs `m`, `n` and `k`, "grouped_linear" `groups` too, "attention" `heads`, `seq` and `head_dim`, and "moe"
    nothing. With no operation it needs `model`: a config.json, its folder, a dict, or a transformers config or model.
    `gpu` holds product names or capabilities, in a sequence or separated by commas. The default is this machine's.
    """
    name = str(op).strip().lower().replace("-", "_")
    if name not in _EXPLAINERS:
        raise ValueError(f"op is {op!r}; expected 'linear', 'grouped_linear', 'moe' or 'attention', or model=...")
    gpus = str(gpu).split(",") if isinstance(gpu, str | float) else [str(each) for each in gpu]
    nvrtc, driver = [None if version is None else str(version) for version in (nvrtc, driver)]
    return dict(json.loads(_EXPLAINERS[name]((gpus, nvrtc, driver), **shape)))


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
) -> str:
    _check_sizes({"m": m, "n": n, "k": k})
    options = (str(dtype), format, activation, bias, quantize_input)
    return _core.explain_linear([m, n, k], options, gated, residual, machines)


def _explain_grouped(
    machines: _Machines,
    *,
    groups: int,
    m: int,
    n: int,
    k: int,
    masked: bool = False,
    expected_rows: int | None = None,
    dtype: torch.dtype | str = "bf16",
    format: str | None = None,
    activation: str | None = None,
    gated: bool = False,
    interleaved: bool = False,
    bias: bool = False,
    quantize_input: bool | None = None,
) -> str:
    _check_sizes({"groups": groups, "m": m, "n": n, "k": k, "expected_rows": expected_rows or 0})
    options = (str(dtype), format, activation, bias, quantize_input)
    return _core.explain_grouped([m, n, k], options, gated, groups, masked, expected_rows, interleaved, machines)


def _explain_moe(
    machines: _Machines,
    *,
    tokens: int = 16,
    experts: int = 128,
    top_k: int = 8,
    hidden: int = 2048,
    intermediate: int = 768,
    dtype: torch.dtype | str = "bf16",
    format: str | None = None,
    activation: str | None = "silu",
    interleaved: bool = False,
    bias: bool = False,
    quantize_input: bool | None = None,
) -> str:
    sizes = {"tokens": tokens, "experts": experts, "top_k": top_k, "hidden": hidden, "intermediate": intermediate}
    _check_sizes(sizes)
    options = (str(dtype), format, activation, bias, quantize_input)
    return _core.explain_moe(list(sizes.values()), options, interleaved, machines)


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
) -> str:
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
    return _core.explain_attention(list(sizes.values()), *options, *machines)


def _explain_model(
    machines: _Machines,
    *,
    model: Any,
    batch: int | None = None,
    seq: int | None = None,
    dtype: torch.dtype | str | None = None,
    step: str | None = None,
    head: str | None = None,
    format: str | None = None,
) -> str:
    _check_sizes({name: size for name, size in (("batch", batch), ("seq", seq)) if size is not None})
    dtype, step, head, format = (None if name is None else str(name) for name in (dtype, step, head, format))
    is_path = isinstance(model, str | os.PathLike)
    source = os.fsencode(model) if is_path else json.dumps(_config_of(model), default=str).encode()
    return _core.explain_model(source, is_path, (batch, seq, dtype, step, head, format), machines)


def _config_of(model: Any) -> dict[str, Any]:
    if isinstance(model, Mapping):
        return dict(model)
    if hasattr(model, "get_base_model"):  # PEFT's wrapper.
        model = model.get_base_model()
    config = getattr(model, "config", model)
    if not hasattr(config, "to_dict"):
        raise TypeError(
            f"model is a {type(model).__name__}; expected a path, a dict, or a transformers config or model"
        )
    # A model knows its head and its dtype better than its config does.
    known = {} if config is model else {"architectures": [type(model).__name__], "dtype": str(model.dtype)}
    return {**config.to_dict(), **known}


_EXPLAINERS: dict[str, Callable[..., str]] = {
    "model": _explain_model,
    "linear": _explain_linear,
    "grouped_linear": _explain_grouped,
    "moe": _explain_moe,
    "attention": _explain_attention,
}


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
