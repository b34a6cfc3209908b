"""torch's `BlockMask`: making one without visiting every pair, and reading one as a mask function."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from . import _core
from ._trace import trace

if TYPE_CHECKING:  # torch loads this module only on request, and so do we.
    from torch.nn.attention.flex_attention import BlockMask

_EMPTY, _PARTIAL, _FULL = range(3)  # The core's `Coverage`.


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

    It is worked out on the CPU, from copies of any GPU tensors that `mask_mod` captures, and moved to `device`.
    """
    from torch.nn.attention.flex_attention import BlockMask

    if mask_mod is None:
        raise TypeError("mask_mod is None; expected a function of (batch, head, query, key)")
    sizes = tuple(BLOCK_SIZE) if isinstance(BLOCK_SIZE, (tuple, list)) else (BLOCK_SIZE, BLOCK_SIZE)
    if len(sizes) != 2:
        raise ValueError(f"BLOCK_SIZE is {BLOCK_SIZE}; expected one size or two")
    q_block, kv_block = (_size("BLOCK_SIZE", size) for size in sizes)
    queries, keys = _size("Q_LEN", Q_LEN), _size("KV_LEN", KV_LEN)
    batch, heads = (1 if size is None else _size(name, size) for name, size in (("B", B), ("H", H)))
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"

    mods = trace(mask_mod=mask_mod)
    blocks = torch.empty(batch, heads, -(-queries // q_block), -(-keys // kv_block), dtype=torch.uint8, device="cpu")
    on_host = mods._replace(captured=[tensor.detach().cpu() for tensor in mods.captured])
    _core.classify_blocks(on_host, blocks, queries, keys, q_block, kv_block)
    # torch's kernels do not test the bounds in a full block.
    blocks[:, :, queries // q_block :].clamp_(max=_PARTIAL)
    blocks[:, :, :, keys // kv_block :].clamp_(max=_PARTIAL)
    blocks = blocks.to(device)

    partial = blocks == _PARTIAL if separate_full_blocks else blocks != _EMPTY
    lists = _lists("kv", partial) | _lists("q", partial.mT)
    full = _lists("full_kv", blocks == _FULL) | _lists("full_q", blocks.mT == _FULL)
    lists |= full if separate_full_blocks else dict.fromkeys(full)
    return BlockMask(seq_lengths=(queries, keys), BLOCK_SIZE=(q_block, kv_block), mask_mod=mask_mod, **lists)


def _size(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is a {type(value).__name__}; expected an int")
    if value < 1:
        raise ValueError(f"{name} is {value}; expected 1 or more")
    return int(value)


def _lists(prefix: str, chosen: torch.Tensor) -> dict[str, Any]:
    chosen = chosen.contiguous()
    return {
        f"{prefix}_num_blocks": chosen.sum(-1, dtype=torch.int32),
        f"{prefix}_indices": chosen.argsort(dim=-1, descending=True, stable=True).int(),
    }


def mask_mod_of(block_mask: "BlockMask", query: torch.Tensor, key: torch.Tensor) -> Callable[..., Any]:
    """What a block mask keeps: its full blocks, and what its own function keeps of its partial ones.

    Users may write or edit the lists, so its function alone does not say.
    """
    from torch.nn.attention.flex_attention import BlockMask

    if not isinstance(block_mask, BlockMask):
        raise TypeError(f"block_mask is a {type(block_mask).__name__}; expected a BlockMask")
    shape = (*[1] * (4 - len(block_mask.shape)), *block_mask.shape)
    expected = (*query.shape[:3], key.shape[2])
    broadcasts = all(size in (1, wanted) for size, wanted in zip(shape[:2], expected, strict=False))
    if not broadcasts or shape[2:] != expected[2:]:
        raise ValueError(f"block_mask has shape {list(shape)}; expected {list(expected)}, or 1 for batch or heads")

    q_block, kv_block = block_mask.BLOCK_SIZE
    counts = block_mask.kv_num_blocks
    columns = -(-key.shape[2] // kv_block)
    # One more column takes the entries that mean nothing.
    blocks = counts.new_zeros((*counts.shape, columns + 1), dtype=torch.int32)
    _mark(blocks, counts, block_mask.kv_indices, _PARTIAL)
    if block_mask.full_kv_num_blocks is not None and block_mask.full_kv_indices is not None:
        _mark(blocks, block_mask.full_kv_num_blocks, block_mask.full_kv_indices, _FULL)
    blocks = blocks.view(*shape[:2], *blocks.shape[-2:])

    def mask_mod(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        block = blocks[b, h, q_idx // q_block, kv_idx // kv_block]
        return (block == _FULL) | ((block == _PARTIAL) & block_mask.mask_mod(b, h, q_idx, kv_idx))

    return mask_mod


def _mark(blocks: torch.Tensor, counts: torch.Tensor, indices: torch.Tensor, coverage: int) -> None:
    spare = blocks.shape[-1] - 1
    listed = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
    blocks.scatter_(-1, torch.where(listed & (indices >= 0), indices, spare).clamp_(max=spare).long(), coverage)
