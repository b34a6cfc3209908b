"""transformers' rules from a checkpoint's keys to a model's, extended to scales. Saving runs them backwards."""

import re
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import (
    Concatenate,
    ConversionOps,
    MergeModulelist,
    Transpose,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
)

from .._quantized import SCALE_BLOCK

# As "$", which transformers 5.21 and later leave in the names that a pattern gives.
_END = "(?!.)"


class Conversions:
    def __init__(self, stock: list[Any]) -> None:
        self._renamings = [each for each in stock if isinstance(each, WeightRenaming)]
        self._converters = [each for each in stock if isinstance(each, WeightConverter)]
        self._dropped: list[Any] = []
        self._added: dict[tuple[int, str], WeightConverter] = {}

    def for_loading(self) -> list[Any]:
        kept = [each for each in self._converters if each not in self._dropped]
        return [*self._renamings, *self._added.values(), *kept]

    def renamed(self, key: str) -> str:
        return rename_source_key(key, self._renamings, [])[0]

    def converted(self, key: str) -> tuple[str, Any]:
        """What a renamed key becomes, and by which converter, if any."""
        for converter in self._converters:
            converted, pattern = converter.rename_source_key(key)
            if pattern is not None:
                return converted, converter
        return key, None

    def merges_experts(self, converter: Any) -> bool:
        """Whether it stacks a matrix for each expert, and then a gate's stack on an up's."""
        steps = [(type(each), getattr(each, "dim", None)) for each in getattr(converter, "operations", ())]
        return steps in ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)]) and all(
            pattern.removesuffix("$").endswith(".weight") for pattern in converter.source_patterns
        )

    def drop(self, converter: Any) -> None:
        """Its patterns have no end, so they would also take the scales."""
        if converter is not None and converter not in self._dropped:
            self._dropped.append(converter)

    def stack(self, converter: Any, name: str, piece: dict[str, Tensor], experts: int) -> dict[str, Tensor]:
        """Replaces a merge by one for each tensor of an expert's matrix, and returns what they will give."""
        self.drop(converter)
        stems = [pattern.removesuffix("$").removesuffix("weight") for pattern in converter.source_patterns]
        endings = {"weight": ""}
        # transformers' name stands for blocks that run on from a gate into its up.
        if len(stems) == 1 or piece["weight"].shape[0] % SCALE_BLOCK == 0:
            endings["weight_scale_inv"] = "_scale_inv"
        stacked = {}
        for leaf, header in piece.items():
            ending = endings.get(leaf, f"_{leaf}")
            rule = WeightConverter(
                [f"{stem}{re.escape(leaf)}{_END}" for stem in stems],
                f"{converter.target_patterns[0]}{ending}{_END}",
                [_Stack(scalar=header.dim() == 0)],
            )
            rule.scope_prefix, rule.base_model_prefix = converter.scope_prefix, converter.base_model_prefix
            key = id(converter), leaf
            if key not in self._added or header.dim() == 0:
                self._added[key] = rule
            rows, *rest = header.shape or (1,)
            stacked[name + ending] = header.new_empty(experts, len(stems) * rows, *rest)
        return stacked

    def transpose(self, key: str) -> None:
        """Makes `[E, K, N]` tensors with this ending `[E, N, K]`, in every layer."""
        ending = ".".join(key.split(".")[-2:]) + _END
        self._added[0, ending] = WeightConverter(ending, ending, [Transpose(1, 2)])


class _Stack(MergeModulelist):
    """Stacks the experts, and joins the sources by rows. Unlike transformers' own, it takes scalars and keeps axes.

    The loader shards by expert for this base class.
    """

    def __init__(self, scalar: bool) -> None:
        super().__init__()
        self.scalar = scalar

    def convert(self, input_dict: Any, source_patterns: Any, target_patterns: Any, **_: Any) -> Any:  # type: ignore[override]
        stacks = [
            torch.stack([each if each.dim() else each[None] for each in input_dict.pop(name)])
            for name in source_patterns
        ]
        return {target_patterns[0]: torch.cat(stacks, 1) if len(stacks) > 1 else stacks[0]}

    @property
    def reverse_op(self) -> ConversionOps:
        return _Unstack(self.scalar)


class _Unstack(ConversionOps):
    def __init__(self, scalar: bool) -> None:
        self.scalar = scalar

    def convert(self, input_dict: Any, source_patterns: Any, target_patterns: Any, **_: Any) -> Any:
        ((stacked,),) = input_dict.values()
        return {
            pattern.replace("*", str(expert)): piece[0] if self.scalar and piece.shape == (1,) else piece
            for pattern, part in zip(target_patterns, stacked.chunk(len(target_patterns), 1), strict=True)
            for expert, piece in enumerate(part)
        }
