"""Float64 grouped products and expert layers, and their inputs."""

from itertools import accumulate

import torch

import warpfit
from reference import ACTIVATIONS, K, N, exact, randn

FORMATS = ["fp8", "mxfp8", "mxfp4", "nvfp4"]
SIZES = [5, 0, 19, 1, 0, 8]


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def matrices(groups, device, format=None, n=N, k=K, dtype=torch.bfloat16, grad=False):
    """Each has its own magnitude, so that another group's scales would show."""
    values = randn(groups, n, k, device="cpu", dtype=torch.float32, scale=k**-0.5) * (torch.rand(groups, 1, 1) + 0.5)
    values = values.to(device, dtype)
    return warpfit.quantize(values, format) if format else values.requires_grad_(grad)


def grouped_rows(layout, sizes, device, k=K, dtype=torch.bfloat16, make=randn):
    """x, with NaN in its rows of no group, and the keyword that describes it."""
    if layout == "offsets":
        x = make(sum(sizes) + 3, k, device=device, dtype=dtype)
        x[sum(sizes) :] = torch.nan
        return x, {"offsets": int32(list(accumulate(sizes)), device)}
    x = make(len(sizes), max(sizes) + 3, k, device=device, dtype=dtype)
    for group, size in enumerate(sizes):
        x[group, size:] = torch.nan
    return x, {"counts": int32(sizes, device)}


def activate(sums, activation, gated, interleaved=False):
    if not gated:
        return ACTIVATIONS[activation](sums)
    gate, up = (sums[..., ::2], sums[..., 1::2]) if interleaved else sums.chunk(2, -1)
    if activation != "clamped_swiglu":
        return ACTIVATIONS[activation](gate) * up
    gate = gate.clamp(max=7)
    return gate / (1 + torch.exp(-1.702 * gate)) * (up.clamp(-7, 7) + 1)


def grouped_linear(x, weight, *, offsets=None, counts=None, bias=None, activation=None, gated=False, interleaved=False):
    """Rows in no group are zeros."""
    x, weight = exact(x), exact(weight)
    out = x.new_zeros(*x.shape[:-1], weight.shape[1] // (2 if gated else 1))
    bounds = (counts if offsets is None else offsets).tolist()
    for group, (before, bound) in enumerate(zip([0, *bounds], bounds, strict=False)):
        place = (group, slice(bound)) if offsets is None else slice(before, bound)
        sums = x[place] @ weight[group].T + (0 if bias is None else exact(bias[group]))
        out[place] = activate(sums, activation, gated, interleaved)
    return out


def routing(tokens, experts, choices, device):
    weights, ids = torch.rand(tokens, experts).topk(choices)
    return ids.to(device), weights.to(device)


def moe(
    x,
    ids,
    weights,
    gate_up,
    down,
    *,
    activation="silu",
    gate_up_bias=None,
    down_bias=None,
    interleaved=False,
    rounded=lambda rows: rows,
):
    x, ids, weights, gate_up, down = exact(x), ids.cpu(), exact(weights), exact(gate_up), exact(down)
    out = torch.zeros_like(x)
    for expert in range(len(down)):
        tokens, places = (ids == expert).nonzero(as_tuple=True)
        sums = rounded(x[tokens]) @ gate_up[expert].T + (0 if gate_up_bias is None else exact(gate_up_bias[expert]))
        results = rounded(activate(sums, activation, True, interleaved)) @ down[expert].T
        results = results + (0 if down_bias is None else exact(down_bias[expert]))
        out = out.index_add(0, tokens, results * weights[tokens, places, None])
    return out
