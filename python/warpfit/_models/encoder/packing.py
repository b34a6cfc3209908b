"""Taking a batch's padding out, and putting it back."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


class Packing:
    """Worked out on the host, which needs the count of real tokens anyway, sooner than it could launch kernels."""

    def __init__(self, mask: Tensor) -> None:
        self._real: NDArray[np.bool_] = mask.cpu().bool().numpy()
        self._lengths = np.count_nonzero(self._real, axis=1)
        self.tokens = int(self._lengths.sum())
        self.is_full = self.tokens == self._real.size
        self.longest = int(self._lengths.max())

    def has_holes(self) -> bool:
        """Whether padding lies between two tokens of a sequence."""
        real = self._real
        runs = np.count_nonzero(real[:, 0]) + np.count_nonzero(real[:, 1:] > real[:, :-1])
        return bool(runs > np.count_nonzero(self._lengths))

    def pads_first(self) -> bool:
        return not self._real[:, 0].all()

    def indices(self, rows: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets, the position in the flat batch that each of `rows` packed rows holds, and each position's row.

        `rows` leaves at least one spare. Spare rows hold position 0, padding's row is the last, and empty
        sequences bring the batch up to a power of two.
        """
        sizes = power_of_two(len(self._lengths)) + 1, rows, self._real.size
        # One copy to the device, in parts that start 16 bytes apart.
        starts = np.cumsum([0, *(-(-size // 4) * 4 for size in sizes)]).tolist()
        parts = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
        joined = np.zeros(starts[-1], np.int32)
        offsets, sources, places = (joined[part] for part in parts)
        offsets[1:] = self.tokens
        np.cumsum(self._lengths, out=offsets[1 : len(self._lengths) + 1])
        real = np.flatnonzero(self._real)
        sources[: self.tokens] = real
        places[:] = rows - 1
        places[real] = np.arange(self.tokens, dtype=np.int32)
        copied = torch.from_numpy(joined).to(device, non_blocking=True)
        return copied[parts[0]], copied[parts[1]], copied[parts[2]]
