"""Taking a batch's padding out, and putting it back."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def even_offsets(batch: int, length: int, device: torch.device) -> Tensor:
    """Where each sequence starts in the flat batch. Empty ones bring the batch up to a power of two."""
    offsets = torch.arange(0, (power_of_two(batch) + 1) * length, length, dtype=torch.int32, device=device)
    return offsets if batch == power_of_two(batch) else offsets.clamp_(max=batch * length)


@dataclass(frozen=True, slots=True)
class Census:
    """What the host must know of a mask before it can launch the layers."""

    real: NDArray[np.bool_]
    lengths: NDArray[np.int32]

    def has_holes(self) -> bool:
        """Whether padding lies between two tokens of a sequence."""
        real = self.real
        runs = np.count_nonzero(real[:, 0]) + np.count_nonzero(real[:, 1:] > real[:, :-1])
        return bool(runs > np.count_nonzero(self.lengths))

    def pads_first(self) -> bool:
        return not self.real[:, 0].all()


class Packing:
    """Only `census` waits. The GPU idles from then until the next launch, so all else is queued before it."""

    def __init__(self, mask: Tensor, rows: int, device: torch.device) -> None:
        """`rows` is the most packed rows that may be wanted. Those past the real tokens hold the last position."""
        batch, length = mask.shape
        real = mask.to(torch.bool, copy=mask.is_cpu)  # The caller may reuse pinned memory before the GPU has read it.
        self._on_host = real.to("cpu", non_blocking=True)
        self._copied = torch.cuda.current_stream(real.device).record_event() if real.is_cuda else None
        self._real = real.to(device, non_blocking=device.type == "cuda").flatten()
        self._counts = self._real.cumsum(0, dtype=torch.int32)  # Of real tokens, up to and with each position.
        self.offsets = pad(self._counts, (1, 0)).index_select(0, even_offsets(batch, length, device))
        ranks = torch.arange(1, rows + 1, dtype=torch.int32, device=device)
        self._sources = torch.searchsorted(self._counts[:-1], ranks, out_int32=True)

    def pack(self, flat: Tensor) -> Tensor:
        return flat.index_select(0, self._sources)

    def census(self) -> Census:
        if self._copied is not None:
            self._copied.synchronize()
        real = self._on_host.numpy()
        return Census(real, real.view(np.uint8).sum(axis=1, dtype=np.int32))

    def unpack(self, rows: Tensor) -> Tensor:
        """With zeros for padding. The last row must be a spare one, and is cleared."""
        rows[-1].zero_()
        return rows.index_select(0, torch.where(self._real, self._counts - 1, len(rows) - 1))
