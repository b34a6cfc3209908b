"""DeepGEMM's interface, on any GPU and on the CPU: `from warpfit.dropin import deep_gemm`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._deep_gemm_operands import read_operands
from ._products import check_bounds, check_result, check_writable, grouped_product_into, product_into

__all__ = [
    "fp8_fp4_gemm_nt",
    "fp8_gemm_nt",
    "fp8_m_grouped_gemm_nt_masked",
    "get_mk_alignment_for_contiguous_layout",
    "m_grouped_fp8_fp4_gemm_nt_contiguous",
    "m_grouped_fp8_fp4_gemm_nt_masked",
    "m_grouped_fp8_gemm_nt_contiguous",
    "m_grouped_fp8_gemm_nt_masked",
]

_SEGMENT_ROWS = 128


def fp8_gemm_nt(
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    d: Tensor,
    c: Tensor | None = None,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """Writes `c + a @ b.T` into `d`. No gradient flows through it.

    Args:
        a: float8_e4m3fn `[M, K]`, or FP4 pairs `[M, K/2]`, and its scales: float32, float8_e8m0fnu, or UE8M0 packed
            in int32.
        b: The same, `[N, K]`.
        d: `[M, N]`; bfloat16, float16 or float32.
        c: Shaped as `d`, and may be `d` itself.
        recipe: How many of (M, N, K) share a scale: 1 or 128, 1 or 128, and 128 or 32. By default the scales' shapes
            tell.
        recipe_a: (M, K) of the recipe, given with `recipe_b` in its place.
        recipe_b: (N, K) of the recipe.
        compiled_dims: A hint that changes no result, and is not used.
        disable_ue8m0_cast: Has no effect: float32 scales are never rounded.
    """
    del compiled_dims, disable_ue8m0_cast
    x, weight = read_operands(a, b, (2, 2), recipe, recipe_a, recipe_b)
    shape = (x[0].shape[0], weight[0].shape[0])
    check_writable("d", d, shape)
    if c is not None:
        check_result("c", c, shape)
    product_into(d, x, weight, c)


def m_grouped_fp8_gemm_nt_contiguous(
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    d: Tensor,
    grouped_layout: Tensor,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
) -> None:
    """Writes each row of `a` `[M, K]` times its group's matrix of `b` `[G, N, K]` into `d` `[M, N]`.

    Each group starts at a multiple of 128 rows. The other arguments are those of `fp8_gemm_nt`.

    Args:
        grouped_layout: int32 `[M]`: each row's group, or -1 for padding.
        use_psum_layout: `grouped_layout` is `[G]` instead, and holds the row where each group ends.
        ensure_zero_padding: Padding rows of `d` get zeros. Otherwise they may hold anything.
        expected_m_for_psum_layout: Rows of a group. It guides the planner.
    """
    del compiled_dims, disable_ue8m0_cast
    x, weight = read_operands(a, b, (2, 3), recipe, recipe_a, recipe_b)
    rows, (groups, n, _) = x[0].shape[0], weight[0].shape
    check_writable("d", d, (rows, n))
    check_bounds("grouped_layout", grouped_layout, groups if use_psum_layout else rows)
    row_groups = _row_groups(grouped_layout, rows) if use_psum_layout else grouped_layout
    grouped_product_into(d, x, weight, None, row_groups, expected_m_for_psum_layout, bool(ensure_zero_padding))


def m_grouped_fp8_gemm_nt_masked(
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: Sequence[int] | None = None,
    recipe_a: Sequence[int] | None = None,
    recipe_b: Sequence[int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """Writes the first `masked_m[g]` rows of `a[g] @ b[g].T` into `d[g]`, and leaves its other rows as they are.

    `a` is `[G, M, K]`, `b` `[G, N, K]`, `d` `[G, M, N]` and `masked_m` int32 `[G]`. `expected_m`, the usual count,
    guides the planner. The other arguments are those of `fp8_gemm_nt`.
    """
    del compiled_dims, disable_ue8m0_cast
    x, weight = read_operands(a, b, (3, 3), recipe, recipe_a, recipe_b)
    groups, n, _ = weight[0].shape
    if x[0].shape[0] != groups:
        raise ValueError(f"a[0] has shape {list(x[0].shape)}; expected {groups} groups, as b has")
    check_writable("d", d, (groups, x[0].shape[1], n))
    check_bounds("masked_m", masked_m, groups)
    if not isinstance(expected_m, (int, torch.SymInt)):
        raise TypeError(f"expected_m is {expected_m!r}; expected an integer")
    grouped_product_into(d, x, weight, masked_m, None, expected_m, False)


def get_mk_alignment_for_contiguous_layout() -> int:
    """The multiple of rows at which each group of a contiguous layout starts."""
    return _SEGMENT_ROWS


fp8_fp4_gemm_nt = fp8_gemm_nt
m_grouped_fp8_fp4_gemm_nt_contiguous = m_grouped_fp8_gemm_nt_contiguous
m_grouped_fp8_fp4_gemm_nt_masked = fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked


def _row_groups(ends: Tensor, rows: int) -> Tensor:
    """A row is in the group of its segment's first row, if it comes before that group's end."""
    each = torch.arange(rows, dtype=torch.int32, device=ends.device)
    groups = torch.searchsorted(ends.contiguous(), each - each % _SEGMENT_ROWS, right=True, out_int32=True)
    return groups.where(each < torch.nn.functional.pad(ends, (0, 1))[groups], -1)
