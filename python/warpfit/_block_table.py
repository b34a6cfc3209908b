"""Reads torch's `BlockMask`: as its mask function alone where that says all, and otherwise with a table of its lists.

Users may write or edit the lists, so a function alone does not say what a mask keeps.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _core
from ._block_mask import FULL, PARTIAL, create_block_mask
from ._block_origin import Origin, lists_of, origin_now, origins
from ._dispatch import unobserved
from ._trace import trace
from ._traced import Mods

if TYPE_CHECKING:  # torch loads this module only on request, and so do we.
    from torch.nn.attention.flex_attention import BlockMask

# A comparison waits for the GPU, which a loop that makes a new mask for each step must not keep doing.
_MOST_COMPARISONS = 64  # For one function.
_MOST_REPEATS = 4  # With the same numbers and shape too.
_comparisons: defaultdict[str, list[object]] = defaultdict(list)


def _find_origin(mask: "BlockMask", shape: tuple[int, ...], device: torch.device) -> Origin | None:
    """Only a band gains enough from losing its table to be worth the wait."""
    mask_mod = trace(None, mask.mask_mod, device)
    origin = origin_now(mask, mask_mod)
    if origin is None or mask_mod.captured or not _core.is_band(mask_mod):
        return None
    made, this = _comparisons[mask_mod.program], (mask_mod, shape)
    if len(made) >= _MOST_COMPARISONS or made.count(this) >= _MOST_REPEATS:
        return None
    made.append(this)
    exact = create_block_mask(mask.mask_mod, 1, 1, shape[2], shape[3], device, mask.BLOCK_SIZE)
    table = _table(mask, shape).view(torch.uint8)
    agrees = (table == PARTIAL) | (table == _table(exact, (1, 1, *shape[2:])).view(torch.uint8))
    return origin if agrees.all() else None


def trace_with(
    score_mod: Callable[..., Any] | None, mask: "BlockMask", sizes: tuple[int, ...], device: torch.device
) -> Mods:
    """A mask keeps its full blocks, and what its own function keeps of its partial ones. `sizes` are the scores'."""
    import torch.nn.attention.flex_attention as torch_flex

    if not isinstance(mask, torch_flex.BlockMask):
        raise TypeError(f"block_mask is a {type(mask).__name__}; expected a BlockMask")
    mods = trace(score_mod, mask.mask_mod, device)
    is_eager = not is_dynamo_compiling() and _core.is_direct(*lists_of(mask))
    with unobserved(is_eager):
        shape = _checked_shape(mask, sizes, device)
        if not is_eager or device.type != "cuda":
            return _with_table(mods, mask, shape)
    if mask not in origins and not torch.cuda.is_current_stream_capturing():
        origins[mask] = _find_origin(mask, shape, device)
    origin = origins.get(mask)
    with unobserved(True):
        if origin is not None and origin.holds_for(mask, mods) and not _spreads(origin.mask_mod.program, shape, sizes):
            return mods
        return _with_table(mods, mask, shape)


def _with_table(mods: Mods, mask: "BlockMask", shape: tuple[int, ...]) -> Mods:
    captured, integers = [*mods.captured, _table(mask, shape)], [*mods.integers, *mask.BLOCK_SIZE]
    return Mods(captured, integers, mods.reals, mods.program + "\nblocks")


def _spreads(program: str, shape: tuple[int, ...], sizes: tuple[int, ...]) -> bool:
    """Whether the lists of one batch or head stand for others, for which the function may give other answers."""
    return ("batch" in program and shape[0] != sizes[0]) or ("head" in program and shape[1] != sizes[1])


def _checked_shape(mask: "BlockMask", sizes: tuple[int, ...], device: torch.device) -> tuple[int, ...]:
    shape = tuple(mask.shape)
    shape = (1,) * (4 - len(shape)) + shape
    if shape[0] not in (1, sizes[0]) or shape[1] not in (1, sizes[1]) or shape[2:] != sizes[2:]:
        raise ValueError(f"block_mask has shape {list(shape)}; expected {list(sizes)}, or 1 for batch or heads")
    if mask.kv_indices.device != device:
        raise ValueError(f"block_mask is on {mask.kv_indices.device}; expected it on {device}")
    return shape


def _table(mask: "BlockMask", shape: tuple[int, ...]) -> Tensor:
    """A byte of coverage for each block. One launch makes it, so it is never kept and never stale."""
    q_block, kv_block = mask.BLOCK_SIZE
    rows, columns = -(-shape[2] // q_block), -(-shape[3] // kv_block)
    counts, indices, full_counts, full_indices = lists = lists_of(mask)
    if counts.is_cuda and not is_dynamo_compiling() and _core.is_direct(*lists):
        table = _core.tabulate_blocks(lists, (*shape[:2], rows, columns))
        if table is not None:
            return table
    # One more column takes the entries that mean nothing.
    table = counts.new_zeros((*counts.shape, columns + 1), dtype=torch.uint8)
    _mark(table, counts, indices, PARTIAL)
    if full_counts is not None and full_indices is not None:
        _mark(table, full_counts, full_indices, FULL)
    spread: Tensor = table.view(*shape[:2], *table.shape[-2:])
    return spread[..., :rows, :columns]


def _mark(table: Tensor, counts: Tensor, indices: Tensor, coverage: int) -> None:
    spare = table.shape[-1] - 1
    listed = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
    table.scatter_(-1, torch.where(listed & (indices >= 0), indices, spare).clamp_(max=spare).long(), coverage)
