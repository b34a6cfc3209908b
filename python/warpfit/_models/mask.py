"""What a transformers model carries from its mask function to our attention function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_map_only

from .._scope import scope
from .._traced import NO_MODS, Mods


class Mask:
    """A `[B, 1, Lq, Lkv]` boolean mask as the kernels' options. Code that treats it as a tensor gets that tensor."""

    ndim = 4

    def __init__(self, build: Callable[[], Tensor]) -> None:
        self.build = build
        self.causal = False
        self.top_left = False
        self.left: int | None = None
        self.right: int | None = None
        self.kv_lengths: Tensor | None = None
        self.kept: Tensor | None = None  # Boolean or additive. It has a row for each query only as a last resort.
        self.mods: Mods = NO_MODS
        self.wants_scores = False  # GPT-2 and OPT do not pass `output_attentions` on to the attention function.
        self.blocks = scope.state

    def is_outside_its_blocks(self) -> bool:
        """Checkpointing runs a layer again on autograd's thread, where the caller's `with` blocks are not open."""
        return not is_dynamo_compiling() and self.blocks != "" and scope.state == ""

    def dense(self) -> Tensor:
        if "built" not in self.__dict__:
            self.built = self.build()
        return self.built

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.dense(), name)

    def to(self, *args: Any, **kwargs: Any) -> "Mask | Tensor":
        """It stays compact on any device: the attention function moves its tensors."""
        casts = "dtype" in kwargs or any(isinstance(each, (torch.dtype, Tensor)) for each in args)
        return self.dense().to(*args, **kwargs) if casts else self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Mask, Mask.dense, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __getitem__(self, index: Any) -> Tensor:
        return self.dense()[index]

    def __invert__(self) -> Tensor:
        return ~self.dense()

    def __and__(self, other: Any) -> Any:
        return self.dense() & other

    def __or__(self, other: Any) -> Any:
        return self.dense() | other


def additive(kept: Tensor, dtype: torch.dtype) -> Tensor:
    """The numbers that hide what a boolean mask hides."""
    return torch.where(kept, 0.0, -torch.inf).to(dtype) if kept.dtype == torch.bool else kept
