"""Remembers which block masks say no more than their functions do, and notices when that may have changed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from ._traced import Mods

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


class Origin(NamedTuple):
    """A mask's lists are those that `create_block_mask` gives for this function, as long as `state` is the same."""

    mask_mod: Mods
    lists: tuple[Any, ...]  # Kept so that no other tensor takes one's id.
    state: list[object]

    def holds_for(self, mask: "BlockMask", mods: Mods) -> bool:
        """A mask function comes first in the `Mods` that it shares with a score function."""
        captured, integers, reals, program = self.mask_mod
        if not mods.program.startswith(program):
            return False
        same_numbers = mods.integers[: len(integers)] == integers and mods.reals[: len(reals)] == reals
        return same_numbers and _state(mask, mods.captured[: len(captured)]) == self.state


# None for a mask that has been seen, and has no known origin.
origins: "WeakKeyDictionary[BlockMask, Origin | None]" = WeakKeyDictionary()


def lists_of(mask: "BlockMask") -> tuple[Any, ...]:
    return mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices


def origin_now(mask: "BlockMask", mask_mod: Mods) -> Origin | None:
    """None if a change would leave no trace."""
    state = _state(mask, mask_mod.captured)
    return None if state is None else Origin(mask_mod, lists_of(mask), state)


def _state(mask: "BlockMask", captured: Sequence[Tensor]) -> list[object] | None:
    try:
        versions = [(id(tensor), tensor._version) for tensor in (*lists_of(mask), *captured) if tensor is not None]
    except RuntimeError:  # A tensor that was made in inference mode has no version.
        return None
    return [mask.BLOCK_SIZE, mask.seq_lengths, *versions]
