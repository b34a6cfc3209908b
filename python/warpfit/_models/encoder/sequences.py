"""How a batch's sequences lie in the rows that the layers work on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._attention import attend
from ..._attention_operator import Settings, Tensors


@dataclass(frozen=True, slots=True)
class Sequences:
    """Either packed end to end, or `batch` of one length with their padding still in place."""

    batch: int = 1
    offsets: Tensor | None = None
    longest: int | None = None
    key_bias: Tensor | None = None

    @classmethod
    def packed(cls, offsets: Tensor, longest: int) -> "Sequences":
        return cls(offsets=offsets, longest=longest)

    @classmethod
    def padded(cls, padding: Tensor, dtype: torch.dtype) -> "Sequences":
        # A boolean mask would cost each layer one more launch, to map its tiles.
        key_bias = torch.zeros_like(padding, dtype=dtype).masked_fill_(padding, -torch.inf)
        return cls(batch=padding.shape[0], key_bias=key_bias[:, None, None])

    def heads(self, x: Tensor, parts: int, head_size: int) -> tuple[Tensor, ...]:
        """Views `[rows, parts x heads x head size]` as so many operands of attention."""
        return x.view(self.batch, x.shape[0] // self.batch, parts, -1, head_size).permute(2, 0, 3, 1, 4).unbind()

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None = None) -> Tensor:
        """Gives `[rows, heads x head size]`."""
        out: Tensor = attend(
            Tensors(q, k, v, mask=self.key_bias, q_offsets=self.offsets, kv_offsets=self.offsets),
            Settings(scale, left=window, right=window, longest_q=self.longest, longest_kv=self.longest),
        )[0]
        return out.transpose(1, 2).reshape(-1, out.shape[1] * out.shape[3])
