"""Remembers which block masks say no more than their functions do, and notices when that may have changed."""

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from ._traced import Mods

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


class _Origin(NamedTuple):
    """A mask's lists are those that `create_block_mask` gives for this function, as long as `state` is the same."""

    mask_mod: Mods
    state: object


# None for a mask that has been seen, and has no known origin.
origins: "WeakKeyDictionary[BlockMask, _Origin | None]" = WeakKeyDictionary()


def lists_of(mask: "BlockMask") -> tuple[Any, ...]:
    return mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices


def state_of(mask: "BlockMask", mask_mod: Mods) -> object:
    """What changes with the lists or the function's tensors, which it keeps alive. None if changes leave no trace."""
    tensors = [tensor for tensor in (*lists_of(mask), *mask_mod.captured) if tensor is not None]
    if any([tensor.is_inference() for tensor in tensors]):
        return None
    # Tuples compare their items by identity first, so equal ids mean that no tensors are compared.
    return [(id(tensor), tensor._version) for tensor in tensors], tensors, mask.BLOCK_SIZE, mask.seq_lengths


def remember_origin(mask: "BlockMask", mask_mod: Mods) -> None:
    state = state_of(mask, mask_mod)
    origins[mask] = None if state is None else _Origin(mask_mod, state)


def is_origin(origin: _Origin, mask: "BlockMask", mods: Mods) -> bool:
    """A mask function comes first in the `Mods` that it shares with a score function."""
    then = origin.mask_mod
    now = Mods(mods.captured[: len(then.captured)], mods.integers[: len(then.integers)], mods.reals[: len(then.reals)])
    return mods.program.startswith(then.program) and now[1:3] == then[1:3] and state_of(mask, now) == origin.state
