"""Float64 references for the norms and the rotation, and the ways in which a test lays a tensor out."""

import torch
import torch.nn.functional as F

import warpfit
from reference import exact


def _summed(x, residual):
    return exact(x) if residual is None else exact(x) + exact(residual)


def rms_norm(x, weight=None, eps=1e-6, *, residual=None, weight_offset=0.0):
    total = _summed(x, residual)
    out = F.rms_norm(total, total.shape[-1:], None if weight is None else exact(weight) + weight_offset, eps)
    return out if residual is None else (out, total)


def layer_norm(x, weight=None, bias=None, eps=1e-5, *, residual=None):
    total = _summed(x, residual)
    out = F.layer_norm(total, total.shape[-1:], *(None if it is None else exact(it) for it in (weight, bias)), eps)
    return out if residual is None else (out, total)


def rotary(x, cos, sin, *, positions=None, interleaved=False):
    """By complex multiplication."""
    turns = torch.complex(exact(cos), exact(sin))
    if positions is not None:
        turns = turns[positions.cpu().long().clamp(0, len(turns) - 1)]
    pairs = turns.shape[-1]
    head, rest = exact(x)[..., : 2 * pairs], exact(x)[..., 2 * pairs :]
    parts = (head[..., 0::2], head[..., 1::2]) if interleaved else (head[..., :pairs], head[..., pairs:])
    turned = torch.complex(*parts) * turns.unsqueeze(-2)
    return torch.cat((torch.stack((turned.real, turned.imag), -1 if interleaved else -2).flatten(-2), rest), -1)


def angles(*shape, device, dtype=torch.float32):
    turns = torch.rand(shape) * 2 * torch.pi
    return turns.cos().to(device, dtype), turns.sin().to(device, dtype)


def laid_out(tensor, layout):
    """The same values, among NaNs."""
    if layout == "dense":
        return tensor
    if layout == "reversed":
        axes = list(reversed(range(tensor.dim())))
        return tensor.permute(axes).contiguous().permute(axes)
    start, step = {"padded": (8, 1), "unaligned": (1, 1), "spaced": (0, 2)}[layout]
    width = step * tensor.shape[-1]
    room = tensor.new_full((*tensor.shape[:-1], width + 16), torch.nan)
    return room[..., start : start + width : step].copy_(tensor)


LAYOUTS = ("dense", "padded", "unaligned", "spaced", "reversed")


def assert_ran_quickly(device, *ops):
    """So that a fallback cannot pass for the kernels that hold rows in registers."""
    entries = [entry for entry in warpfit.report().entries if entry.op in ops]
    assert {entry.op for entry in entries} == set(ops)
    for entry in entries:
        assert entry.family in (("cpu",) if device == "cpu" else ("wgmma", "mma")), warpfit.report()
        assert entry.fell_back_from is None
