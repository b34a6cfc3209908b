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
from ._block_origin import is_origin, lists_of, origins, remember_origin, state_of
from ._dispatch import is_direct
from ._trace import trace
from ._traced import Mods

if TYPE_CHECKING:  # torch loads this module only on request, and so do we.
    from torch.nn.attention.flex_attention import BlockMask

# A comparison waits for the GPU, which a loop that makes a new mask for each step must not keep doing.
_MOST_COMPARISONS = 64  # For one function.
_MOST_REPEATS = 4  # With the same numbers and shape too.
_comparisons: defaultdict[str, list[object]] = defaultdict(list)


def _find_origin(mask: "BlockMask", shape: tuple[int, ...], device: torch.device) -> None:
    """Only a band gains enough from losing its table to be worth the wait."""
    origins[mask] = None
    mask_mod = trace(None, mask.mask_mod, device)
    if mask_mod.captured or not _core.is_band(mask_mod) or state_of(mask, mask_mod) is None:
        return
    made, this = _comparisons[mask_mod.program], (mask_mod, shape)
    if len(made) >= _MOST_COMPARISONS or made.count(this) >= _MOST_REPEATS:
        return
    made.append(this)
    exact = create_block_mask(mask.mask_mod, 1, 1, shape[2], shape[3], device, mask.BLOCK_SIZE)
    table = _table(mask, shape).view(torch.uint8)
    if ((table == PARTIAL) | (table == _table(exact, (1, 1, *shape[2:])).view(torch.uint8))).all():
        remember_origin(mask, mask_mod)


def trace_with(score_mod: Callable[..., Any] | None, mask: "BlockMask", query: Tensor, key: Tensor) -> Mods:
    """A mask keeps its full blocks, and what its own function keeps of its partial ones."""
    shape = _checked_shape(mask, query, key)
    mods = trace(score_mod, mask.mask_mod, query.device)
    if mask.kv_indices.device != query.device:
        raise ValueError(f"block_mask is on {mask.kv_indices.device}; expected it on {query.device}")
    # A graph must read the lists when it runs, since they may have been rewritten by then.
    if query.is_cuda and is_direct(query, *lists_of(mask)) and not torch.cuda.is_current_stream_capturing():
        if mask not in origins:
            _find_origin(mask, shape, query.device)
        origin = origins[mask]
        if origin is not None and is_origin(origin, mask, mods) and not _spreads(origin.mask_mod, shape, query):
            return mods
    captured, integers = [*mods.captured, _table(mask, shape)], [*mods.integers, *mask.BLOCK_SIZE]
    return Mods(captured, integers, mods.reals, mods.program + "\nblocks")


def _spreads(mask_mod: Mods, shape: tuple[int, ...], query: Tensor) -> bool:
    """Whether the lists of one batch or head stand for others, for which the function may give other answers."""
    program = mask_mod.program
    return ("batch" in program and shape[0] != query.shape[0]) or ("head" in program and shape[1] != query.shape[1])


def _checked_shape(mask: "BlockMask", query: Tensor, key: Tensor) -> tuple[int, ...]:
    from torch.nn.attention.flex_attention import BlockMask

    if not isinstance(mask, BlockMask):
        raise TypeError(f"block_mask is a {type(mask).__name__}; expected a BlockMask")
    shape = tuple(mask.shape)
    shape = (1,) * (4 - len(shape)) + shape
    batch, heads, queries, _ = query.shape
    if shape[0] not in (1, batch) or shape[1] not in (1, heads) or shape[2:] != (queries, key.shape[2]):
        expected = [batch, heads, queries, key.shape[2]]
        raise ValueError(f"block_mask has shape {list(shape)}; expected {expected}, or 1 for batch or heads")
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
    return table.view(*shape[:2], *table.shape[-2:])[..., :rows, :columns]


def _mark(table: Tensor, counts: Tensor, indices: Tensor, coverage: int) -> None:
    spare = table.shape[-1] - 1
    listed = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
    table.scatter_(-1, torch.where(listed & (indices >= 0), indices, spare).clamp_(max=spare).long(), coverage)
