"""FlashInfer's masked grouped GEMM, on any GPU and on the CPU: `from warpfit.dropin import flashinfer`."""

from typing import Any

import torch
from torch import Tensor

from warpfit._dispatch import FLOAT_DTYPES, check_tensor
from warpfit._formats import FORMATS, PACKED_DTYPES, check_available, unpacked_shape

from ._products import check_bounds, check_writable, grouped_product_into, read_pair

__all__ = ["grouped_gemm_nt_masked"]

# By ab_dtype, sf_dtype and sf_vec_size.
_FORMATS = {
    ("float4_e2m1fn", "float8_e4m3fn", 16): "nvfp4",
    ("float4_e2m1fn", "float8_e8m0fnu", 32): "mxfp4",
    ("float8_e4m3fn", "float8_e8m0fnu", 32): "mxfp8",
}
_OUT_DTYPES = {
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float32": torch.float32,
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e5m2": torch.float8_e5m2,
}
_KEYWORDS = ("alpha", "alpha_dtype", "mma_tiler_mn", "cluster_shape_mn")
_ATOM_ROWS, _ATOM_COLUMNS = 128, 4


def grouped_gemm_nt_masked(
    lhs: tuple[Tensor, Tensor],
    rhs: tuple[Tensor, Tensor],
    out: Tensor,
    masked_m: Tensor,
    *,
    ab_dtype: str,
    sf_dtype: str,
    c_dtype: str,
    sf_vec_size: int,
    topk_weights: Tensor | None = None,
    idx_src_info: Tensor | None = None,
    rank_src_info: Tensor | None = None,
    out_ptrs: Tensor | None = None,
    num_ranks: int = 0,
    dst_signals: Tensor | None = None,
    sm_count: int | None = None,
    barrier_flag_local: Tensor | None = None,
    barrier_flag_multicast: Tensor | None = None,
    is_combine_fusion: bool = False,
    is_swap_ab: bool = False,
    **kwargs: Any,
) -> None:
    """Writes `alpha[g] * A[:, :, g] @ B[:, :, g].T` into the first `masked_m[g]` rows of `out[:, :, g]`.

    Its other rows are left as they are. No gradient flows through it.

    Args:
        lhs: A, `(m, k, l)` with k halved for FP4, and its swizzled scales `(32, 4, ceil(m/128), 4, rk, l)`.
        rhs: The same for B, `(n, k, l)`.
        out: `(m, n, l)`.
        masked_m: int32 `(l,)`.
        ab_dtype: With `sf_dtype` and `sf_vec_size`, it names NVFP4, MXFP4, or MXFP8 with E4M3 values.
        dst_signals: Each entry gains `sm_count` once the whole product is done.
        sm_count: By default the GPU's. It does not limit the kernel.
        kwargs: `alpha` `(l,)` with its `alpha_dtype`; and `mma_tiler_mn` and `cluster_shape_mn`, which are not used.
    """
    if unknown := [name for name in kwargs if name not in _KEYWORDS]:
        raise TypeError(f"{unknown[0]} is given, which is not an option; expected any of {', '.join(_KEYWORDS)}")
    _refuse(
        topk_weights=topk_weights,
        idx_src_info=idx_src_info,
        rank_src_info=rank_src_info,
        out_ptrs=out_ptrs,
        num_ranks=num_ranks or None,
        barrier_flag_local=barrier_flag_local,
        barrier_flag_multicast=barrier_flag_multicast,
        is_combine_fusion=is_combine_fusion or None,
        is_swap_ab=is_swap_ab or None,
    )
    format = _FORMATS.get((ab_dtype, sf_dtype, sf_vec_size))
    if format is None:
        raise ValueError(
            f"ab_dtype, sf_dtype and sf_vec_size are {ab_dtype!r}, {sf_dtype!r} and {sf_vec_size}, which is not "
            f"implemented; expected {' or '.join(map(str, _FORMATS))}"
        )
    check_available(format)
    (a, a_scales), (b, b_scales) = _operand("lhs", lhs, format), _operand("rhs", rhs, format)
    groups, rows, _ = a.shape
    if (b.shape[0], b.shape[2]) != (groups, a.shape[2]):
        raise ValueError(f"rhs[0] has shape {list(rhs[0].shape)}; expected [n, {a.shape[2]}, {groups}], as lhs[0]")
    check_writable("out", out, (rows, b.shape[1], groups))
    check_bounds("masked_m", masked_m, groups)
    d = _viewed("out", out, _dtype_named("c_dtype", c_dtype)).permute(2, 0, 1)
    alpha = _alpha(kwargs.get("alpha"), kwargs.get("alpha_dtype"), groups)
    if dst_signals is not None:
        check_writable("dst_signals", dst_signals, (groups,))
        dst_signals = _viewed("dst_signals", dst_signals, torch.int32)

    # Only NVFP4 has a global scale, and no kernel writes FP8. The rest is finished by torch.
    global_scale, alpha = (alpha, None) if format == "nvfp4" else (None, alpha)
    sums = d if alpha is None and d.dtype in FLOAT_DTYPES else d.new_empty(d.shape, dtype=torch.float32)
    operands = (a, a_scales, None, format), (b, b_scales, global_scale, format)
    grouped_product_into(sums, *operands, masked_m, None, None, False)
    if sums is not d:
        _finish(d, sums if alpha is None else sums * alpha[:, None, None], masked_m)
    if dst_signals is not None:
        dst_signals.add_(_sm_count(out.device) if sm_count is None else sm_count)


def _refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} is given, which is not implemented; expected its default")


def _dtype_named(option: str, name: str) -> torch.dtype:
    if name not in _OUT_DTYPES:
        raise ValueError(f"{option} is {name!r}; expected one of {', '.join(_OUT_DTYPES)}")
    return _OUT_DTYPES[name]


def _viewed(name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """FlashInfer reads only addresses, so callers keep narrow values in whatever integers torch has."""
    if tensor.dtype == dtype:
        return tensor
    is_raw = not tensor.is_floating_point() or (tensor.dtype in PACKED_DTYPES and dtype == torch.uint8)
    if not is_raw or tensor.dtype.itemsize != dtype.itemsize:
        raise TypeError(f"{name} has dtype {tensor.dtype}; expected {dtype}")
    return tensor.view(dtype)


def _operand(name: str, pair: tuple[Tensor, Tensor], format: str) -> tuple[Tensor, Tensor]:
    """With the group axis first, and row-major scales."""
    data, scales = read_pair(name, pair, 3)
    parts = FORMATS[format]
    data = _viewed(f"{name}[0]", data, parts.data).permute(2, 0, 1)
    groups, rows, depth = unpacked_shape(data)
    columns = (depth + parts.block - 1) // parts.block
    down, across = (rows + _ATOM_ROWS - 1) // _ATOM_ROWS, (columns + _ATOM_COLUMNS - 1) // _ATOM_COLUMNS
    logical, padded = (32, 4, down, 4, across, groups), (groups, down * _ATOM_ROWS, across * _ATOM_COLUMNS)
    scales = _viewed(f"{name}[1]", scales, parts.scales).view(torch.uint8)
    if scales.shape == logical:
        scales = scales.permute(5, 2, 4, 0, 1, 3).contiguous()
    elif not scales.is_contiguous() or scales.numel() != groups * padded[1] * padded[2]:
        raise ValueError(f"{name}[1] has shape {list(scales.shape)}; expected swizzled scales, {list(logical)}")
    words = scales.view(groups, down, across, 32, 4, 4).view(torch.int32)  # Four scales of a row move together.
    in_rows = words.permute(0, 1, 4, 3, 2, 5).flatten().view(torch.uint8).view(padded)
    return data, in_rows[:, :rows, :columns].view(parts.scales)


def _alpha(alpha: Tensor | None, dtype_name: str | None, groups: int) -> Tensor | None:
    if alpha is None:
        return None
    check_tensor("alpha", alpha)
    if dtype_name is None:
        raise ValueError("alpha is given without alpha_dtype; expected both")
    if alpha.numel() != groups:
        raise ValueError(f"alpha has shape {list(alpha.shape)}; expected [{groups}]")
    return _viewed("alpha", alpha, _dtype_named("alpha_dtype", dtype_name)).detach().reshape(groups).float()


def _finish(d: Tensor, sums: Tensor, counts: Tensor) -> None:
    if d.dtype not in FLOAT_DTYPES:
        sums = sums.clamp(torch.finfo(d.dtype).min, torch.finfo(d.dtype).max)
    valid = torch.arange(d.shape[1], device=d.device) < counts[:, None]
    d.copy_(sums.to(d.dtype).where(valid[..., None], d))


def _sm_count(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
