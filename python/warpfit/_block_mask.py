"""torch's `BlockMask`: making one without visiting every pair."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from . import _core
from ._block_origin import origin_now, origins
from ._trace import trace
from ._traced import Mods

if TYPE_CHECKING:  # torch loads this module only on request, and so do we.
    from torch.nn.attention.flex_attention import BlockMask

EMPTY, PARTIAL, FULL = range(3)  # The core's `Coverage`.


def create_block_mask(
    mask_mod: Callable[..., Any],
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | int | None = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
    separate_full_blocks: bool = True,
) -> "BlockMask":
    """The same `BlockMask` as torch's function of this name, in memory that grows with the number of blocks.

    On a GPU it waits for nothing. It is worked out on the CPU and moved if `mask_mod` captures a tensor that is on
    another device, or if there is no compiler.
    """
    from torch.nn.attention.flex_attention import BlockMask

    if mask_mod is None:
        raise TypeError("mask_mod is None; expected a function of (batch, head, query, key)")
    sizes = tuple(BLOCK_SIZE) if isinstance(BLOCK_SIZE, (tuple, list)) else (BLOCK_SIZE, BLOCK_SIZE)
    if len(sizes) != 2:
        raise ValueError(f"BLOCK_SIZE is {BLOCK_SIZE}; expected one size or two")
    q_block, kv_block = _size("BLOCK_SIZE", sizes[0]), _size("BLOCK_SIZE", sizes[1])
    queries, keys = _size("Q_LEN", Q_LEN), _size("KV_LEN", KV_LEN)
    batch, heads = 1 if B is None else _size("B", B), 1 if H is None else _size("H", H)
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())

    mods = trace(None, mask_mod, device)
    extents = batch, heads, queries, keys, q_block, kv_block
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):  # Only an ordinary tensor counts its changes.
            lists = _all_lists(mods, extents, separate_full_blocks, device)
    else:
        lists = _all_lists(mods, extents, separate_full_blocks, device)
    mask = BlockMask((queries, keys), *lists, (q_block, kv_block), mask_mod)  # type: ignore[call-arg]
    origins[mask] = origin_now(mask, mods)
    return mask


def _all_lists(mods: Mods, extents: tuple[int, ...], separates: bool, device: torch.device) -> list[Any]:
    """In the order of `BlockMask`'s arguments."""
    if device.type == "cuda" and all(tensor.device == device for tensor in mods.captured):
        lists = _core.list_blocks(mods, extents, bool(separates), device.index)
        if lists is not None:
            return lists
    batch, heads, queries, keys, q_block, kv_block = extents
    blocks = torch.empty(batch, heads, -(-queries // q_block), -(-keys // kv_block), dtype=torch.uint8, device="cpu")
    on_host = mods._replace(captured=[tensor.detach().cpu() for tensor in mods.captured])
    _core.classify_blocks(on_host, blocks, queries, keys, q_block, kv_block)
    # torch's kernels do not test the bounds in a full block.
    blocks[:, :, queries // q_block :].clamp_(max=PARTIAL)
    blocks[:, :, :, keys // kv_block :].clamp_(max=PARTIAL)
    blocks = blocks.to(device)
    if not separates:
        return [*_lists(blocks != EMPTY), None, None, *_lists(blocks.mT != EMPTY), None, None]
    return [each for side in (blocks, blocks.mT) for coverage in (PARTIAL, FULL) for each in _lists(side == coverage)]


def _size(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is a {type(value).__name__}; expected an int")
    if value < 1:
        raise ValueError(f"{name} is {value}; expected 1 or more")
    return int(value)


def _lists(chosen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    chosen = chosen.contiguous()
    return chosen.sum(-1, dtype=torch.int32), chosen.argsort(dim=-1, descending=True, stable=True).int()
