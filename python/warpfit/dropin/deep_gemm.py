"""DeepGEMM's interface, on any GPU and on the CPU: `from warpfit.dropin import deep_gemm`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from warpfit import _core
from warpfit._dispatch import check_devices, check_tensor, define, is_direct
from warpfit._quantized import SCALE_BLOCK, count_blocks

__all__ = ["fp8_fp4_gemm_nt", "fp8_gemm_nt"]

_SCALES_PER_WORD = 4
_FLOAT32_MANTISSA_BITS = 23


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
        a: float8_e4m3fn `[M, K]` and its scales, which are float32, float8_e8m0fnu, or UE8M0 packed in int32.
        b: The same, `[N, K]`.
        d: `[M, N]`; bfloat16, float16 or float32.
        c: Shaped as `d`, and may be `d` itself.
        recipe: How many of (M, N, K) share a scale: 1 or 128, 1 or 128, and 128. By default the scales' shapes tell.
        recipe_a: (M, K) of the recipe, given with `recipe_b` in its place.
        recipe_b: (N, K) of the recipe.
        compiled_dims: A hint that changes no result, and is not used.
        disable_ue8m0_cast: Has no effect: float32 scales are never rounded.
    """
    del compiled_dims, disable_ue8m0_cast
    rows_a, rows_b = _rows_per_scale(recipe, recipe_a, recipe_b)
    x, x_scales = _operand("a", a, rows_a)
    weight, weight_scales = _operand("b", b, rows_b)
    if x.shape[1] != weight.shape[1]:
        raise ValueError(f"b has shape {list(weight.shape)}; expected [N, {x.shape[1]}], since a is {list(x.shape)}")
    _check_result("d", d, (x.shape[0], weight.shape[0]))
    if d.requires_grad and torch.is_grad_enabled():
        raise ValueError("d requires a gradient; expected a tensor that autograd lets us overwrite")
    if c is not None:
        _check_result("c", c, (x.shape[0], weight.shape[0]))
    tensors = (d, x, x_scales, weight, weight_scales, c)
    run = _gemm if is_direct(*tensors) else _gemm_operator
    run(*tensors)


fp8_fp4_gemm_nt = fp8_gemm_nt


def _rows_per_scale(
    recipe: Sequence[int] | None, recipe_a: Sequence[int] | None, recipe_b: Sequence[int] | None
) -> tuple[int | None, int | None]:
    if recipe_a is None and recipe_b is None:
        if recipe is None:
            return None, None
        _check_recipe("recipe", recipe, 3)
        return recipe[0], recipe[1]
    if recipe is not None or recipe_a is None or recipe_b is None:
        raise ValueError(
            f"recipe, recipe_a and recipe_b are {recipe}, {recipe_a} and {recipe_b}; "
            "expected either the first or the other two"
        )
    _check_recipe("recipe_a", recipe_a, 2)
    _check_recipe("recipe_b", recipe_b, 2)
    return recipe_a[0], recipe_b[0]


def _check_recipe(name: str, recipe: Sequence[int], length: int) -> None:
    if len(recipe) != length or recipe[-1] != SCALE_BLOCK or any(rows not in (1, SCALE_BLOCK) for rows in recipe):
        raise ValueError(f"{name} is {recipe}, which is not implemented; expected {length} of 1 or 128, the last 128")


def _operand(name: str, pair: tuple[Tensor, Tensor], rows_per_scale: int | None) -> tuple[Tensor, Tensor]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} is a {type(pair).__name__}; expected a pair (tensor, scales)")
    data, scales = pair
    check_tensor(f"{name}[0]", data)
    check_tensor(f"{name}[1]", scales)
    if data.dtype != torch.float8_e4m3fn:
        raise TypeError(f"{name}[0] has dtype {data.dtype}; expected torch.float8_e4m3fn (FP4 is not implemented yet)")
    if data.dim() != 2:
        raise ValueError(f"{name}[0] has shape {list(data.shape)}; expected two axes")

    rows, blocks = data.shape[0], count_blocks(data.shape[1])
    packed = scales.dtype == torch.int32
    columns = (blocks + _SCALES_PER_WORD - 1) // _SCALES_PER_WORD if packed else blocks
    shapes = []
    if rows_per_scale != SCALE_BLOCK or packed:  # Packed scales have a row for each row, whatever the recipe.
        shapes.append([rows, columns])
    if rows_per_scale != 1:
        shapes.append([count_blocks(rows), columns])
    if list(scales.shape) not in shapes:
        raise ValueError(f"{name}[1] has shape {list(scales.shape)}; expected {' or '.join(map(str, shapes))}")
    return data, _unpack(scales, blocks) if packed else scales


def _unpack(words: Tensor, blocks: int) -> Tensor:
    """Each byte is a float32's exponent, and a word's lowest byte comes first along K."""
    exponents = words.unsqueeze(-1).view(torch.uint8).flatten(1)[:, :blocks]
    return (exponents.to(torch.int32) << _FLOAT32_MANTISSA_BITS).view(torch.float32)


def _check_result(name: str, tensor: Tensor, shape: tuple[int, int]) -> None:
    check_tensor(name, tensor)
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected {list(shape)}")


def _gemm(d: Tensor, a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, c: Tensor | None) -> None:
    if d.is_neg():
        raise ValueError("d is a negated view; expected a tensor whose memory holds its values")
    _core.linear_into(d, None, a, (a_scales, None, "fp8"), b, (b_scales, None, "fp8"), None, c, None, False, None)
    torch.autograd.graph.increment_version(d)


def _fake_gemm(d: Tensor, a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, c: Tensor | None) -> None:
    check_devices(d=d, a=a, a_scales=a_scales, b=b, b_scales=b_scales, c=c)


_gemm_operator = define(
    "fp8_gemm_nt(Tensor(a!) d, Tensor a, Tensor a_scales, Tensor b, Tensor b_scales, Tensor? c) -> ()",
    _gemm,
    _fake_gemm,
)
