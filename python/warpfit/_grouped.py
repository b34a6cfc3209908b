"""`grouped_linear`: argument checks, autocast, and the steps that autograd follows."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._activation import activate
from ._core import try_grouped_linear
from ._dispatch import check_flag, check_no_tangents, check_tensor, wants_gradient
from ._formats import Scaling
from ._grouped_operator import run_grouped
from ._linear import check_options, under_autocast
from ._quantized import Quantized, split


def grouped_linear(
    x: Tensor | Quantized,
    weight: Tensor | Quantized,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    quantize_input: bool | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    gated: bool = False,
    interleaved: bool = False,
    expected_rows: int | None = None,
    zero_padding: bool | None = None,
) -> Tensor:
    """`linear` with a weight for each group of rows. The host never reads `offsets` or `counts`.

    Args:
        x: `[M, K]` with `offsets`, or `[G, M, K]` with `counts`. Rows in no group may hold anything.
        weight: `[G, N, K]`.
        offsets: int32 `[G]`, ascending: where each group's rows end.
        counts: int32 `[G]`: how many of each group's rows are valid.
        quantize_input: As in `linear`, by the expected rows of a group.
        bias: `[G, N]`.
        activation: As in `linear`.
        gated: Gives activation(first half) x second half, in N/2 columns.
        interleaved: The gate is the even rows of each matrix.
        expected_rows: Of a group. It guides the planner.
        zero_padding: Whether the result's rows in no group are zeros; otherwise they are not written. By default they
            are zeros, except past `counts` when no gradient is recorded.
    """
    x, x_scaling = split(x)
    weight, weight_scaling = split(weight)
    operands = (x, x_scaling, weight, weight_scaling, offsets, counts, bias)
    options = (activation, gated, interleaved, quantize_input, expected_rows, zero_padding)
    if not is_dynamo_compiling():
        out = try_grouped_linear(*operands, *options)
        if out is not None:
            return out
    return general_grouped_linear(*operands, *options)


def general_grouped_linear(
    x: Tensor,
    x_scaling: Scaling | None,
    weight: Tensor,
    weight_scaling: Scaling | None,
    offsets: Tensor | None,
    counts: Tensor | None,
    bias: Tensor | None,
    activation: str | None,
    gated: bool,
    interleaved: bool,
    quantize_input: bool | None,
    expected_rows: int | None,
    zero_padding: bool | None,
) -> Tensor:
    """Serves every call that `try_grouped_linear` declines."""
    _check_tensors(x, weight, offsets, counts, bias)
    check_options(activation, gated, quantize_input)
    _check_options(gated, interleaved, expected_rows, zero_padding)
    if gated and weight.shape[1] % 2:
        raise ValueError(f"weight has shape {list(weight.shape)}; gated, expected an even N")

    x, weight, bias, dtype = under_autocast(x, x_scaling, weight, bias)

    trains = wants_gradient(x, weight, bias)
    zeroes = (trains or counts is None) if zero_padding is None else zero_padding
    operands = (x, x_scaling, weight, weight_scaling, offsets, counts)
    settings = (quantize_input, expected_rows, dtype)
    if not trains or (bias is None and activation is None and not gated):
        return run_grouped(*operands, bias, activation, gated, interleaved, *settings, zeroes)

    # Padding is zero in the sums, and every activation and gate keeps it so.
    sums = run_grouped(*operands, None, None, False, False, *settings, True)
    if bias is not None:
        rows = torch.arange(x.shape[-2], dtype=torch.int32, device=x.device)
        if offsets is not None:
            sums = sums + F.pad(bias.float(), (0, 0, 0, 1))[torch.searchsorted(offsets.contiguous(), rows, right=True)]
        elif counts is not None:
            sums = sums + bias.float()[:, None].where((rows < counts[:, None])[..., None], 0)
    return activate(sums, activation, gated, interleaved, dtype)


def _check_tensors(
    x: Tensor, weight: Tensor, offsets: Tensor | None, counts: Tensor | None, bias: Tensor | None
) -> None:
    check_tensor("x", x, "a tensor or a Quantized")
    check_tensor("weight", weight, "a tensor or a Quantized")
    if (offsets is None) == (counts is None):
        given = "neither offsets nor counts is" if offsets is None else "both offsets and counts are"
        raise ValueError(f"{given} given; expected exactly one")
    name, bounds = ("offsets", offsets) if counts is None else ("counts", counts)
    check_tensor(name, bounds, "an int32 tensor")
    if weight.dim() != 3:
        raise ValueError(f"weight has shape {list(weight.shape)}; expected [G, N, K]")
    if x.dim() != (2 if counts is None else 3):
        raise ValueError(f"x has shape {list(x.shape)}; with {name} expected [{'' if counts is None else 'G, '}M, K]")
    if bias is not None:
        check_tensor("bias", bias)
        if bias.shape != weight.shape[:2]:
            raise ValueError(f"bias has shape {list(bias.shape)}; expected {list(weight.shape[:2])}")
    check_no_tangents("grouped_linear", x, weight, bias)


def _check_options(gated: bool, interleaved: object, expected_rows: object, zero_padding: object) -> None:
    check_flag("interleaved", interleaved)
    if interleaved and not gated:
        raise ValueError("interleaved is True, but gated is False; expected a gate")
    if expected_rows is not None and not isinstance(expected_rows, (int, torch.SymInt)):
        raise TypeError(f"expected_rows is {expected_rows!r}; expected None or an integer")
    if isinstance(expected_rows, int) and not 0 <= expected_rows < 2**63:
        raise ValueError(f"expected_rows is {expected_rows}; expected 0 to 2^63 - 1")
    if zero_padding is not None and not isinstance(zero_padding, bool):
        raise TypeError(f"zero_padding is {zero_padding!r}; expected None, True or False")
