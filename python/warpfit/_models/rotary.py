"""Rotary embedding as transformers' decoders apply it."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._core import is_direct
from .._dispatch import FLOAT_DTYPES
from .modules import Extension, fingerprint

# The `forward` of modules whose cosines and sines are the same half twice: Llama's, Qwen2's and Gemma 3's.
_REPEATING = ("0ddf60bf2ed0", "17c708e4f9dc", "faa57ec42580")
# That of gpt-oss, which leaves them transposed.
_TRANSPOSING = "548c193d7086"
# `apply_rotary_pos_emb` and its helper, with whether they take such repeated halves.
_APPLIERS = {
    ("6e071d28b2d6", "rotate_half", "a68a16140f32"): True,  # Llama and most others
    ("22eaa16b14d4", "_apply_rotary_emb", "874740758114"): False,  # gpt-oss
}


class RepeatedAngles(tuple[Tensor, ...]):
    """Cosines and sines that are known to repeat, so that the kernel may read half of each."""

    @cached_property
    def halves(self) -> list[Tensor]:
        return [each[..., : each.shape[-1] // 2] for each in self]


class RepeatingEmbedding(Extension):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        angles = super().forward(*args, **kwargs)
        return angles if is_dynamo_compiling() else RepeatedAngles(angles)


class TransposingEmbedding(Extension):
    """Copies the angles once for all layers, since the quick kernel reads them along a head."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return tuple(each.contiguous() for each in super().forward(*args, **kwargs))


def halves_for(x: Tensor, angles: Any, repeated: bool) -> Sequence[Tensor] | None:
    """The angles for our kernel, if it is to run. A compiler does better to fuse stock code with the cache's update."""
    if is_dynamo_compiling() or not is_direct(x, *angles):
        return None
    if x.dtype not in FLOAT_DTYPES or not (x.is_cuda or x.is_cpu) or angles[0].requires_grad:
        return None
    if not repeated:
        return tuple(angles)
    return angles.halves if type(angles) is RepeatedAngles else None


def embedding_for(module: Module) -> type[Extension] | None:
    """What makes this module's cosines and sines suit the kernel, if it is a rotary embedding that we know."""
    if "Rotary" not in type(module).__name__:
        return None
    code = fingerprint(inspect.unwrap(type(module).forward))
    return RepeatingEmbedding if code in _REPEATING else TransposingEmbedding if code == _TRANSPOSING else None


def takes_repeated_halves(apply: Callable[..., Any]) -> bool | None:
    """None if this is no function that `warpfit.rotary` stands for."""
    for (own, name, helper), repeated in _APPLIERS.items():
        if fingerprint(apply) == own and fingerprint(apply.__globals__.get(name)) == helper:
            return repeated
    return None
