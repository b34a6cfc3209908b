"""One call of `accelerate`, as its rewriters see it."""

import json
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor
from torch.nn import Module

from .. import _core
from .._dispatch import FLOAT_DTYPES
from .._explain import explain
from .._report import Skipped, skipped_modules

# Decoding, a short prompt, and a batch.
_USUAL_ROW_COUNTS = (1, 128, 4096)
_USUAL_SHAPES = {
    "attention": {"heads": 8, "seq": 1024, "head_dim": 64},
    "grouped_linear": {"groups": 8, "m": 1024, "n": 1024, "k": 1024},
}
_ON_SIMT = "it would run on simt, which is slower than torch; pass force=True to change it anyway"


class Job:
    def __init__(self, model: Module, force: bool, format: str | None) -> None:
        self.model = model
        self.force = force
        self.format = format  # What `quantize` asks for.
        self._claimed: set[Module] = set()
        # Rehearsals, streams and tuning change plans, so they are remembered for this model only.
        self._planned = cache(_planned_families)
        self._explained = cache(explain)

    def modules(self) -> Iterator[tuple[str, Module]]:
        """The model's modules by name, parents first, without those that are claimed."""
        return ((name, module) for name, module in list(self.model.named_modules()) if module not in self._claimed)

    def claim(self, *modules: Module) -> None:
        """Hides these modules, but not their children, from later rewriters."""
        self._claimed.update(modules)

    def skip(self, name: str, reason: str) -> None:
        """Lists a module in `report().skipped`."""
        skipped_modules[Skipped(name, reason)] = None

    def why_not_here(self, weight: Tensor) -> str | None:
        """Why a module with this weight gains nothing on its device. None if it does, or under `force`."""
        if self.force or weight.is_cuda:
            return None
        return f"it is on {weight.device.type}, where torch is as fast; move it to a GPU first, or pass force=True"

    def why_no_faster(self, weight: Tensor, format: str | None = None) -> str | None:
        """The same for products with a plain `[N, K]` weight, once it is in `format`."""
        if self.force or not weight.is_cuda:
            return self.why_not_here(weight)
        families = self._planned(*weight.shape, weight.dtype, format, weight.device.index)
        if None in families:
            return "no family can run it here; see explain()"
        if "simt" in families:
            return _ON_SIMT
        if families == {"cublaslt"}:
            return (
                f"in {weight.dtype} it would run on cublaslt, as it does in torch; pass force=True to change it anyway"
            )
        return None

    def why_slower(self, weight: Tensor, op: str) -> str | None:
        """The same for attention or experts, on this weight's device and in its dtype."""
        if self.is_off_tensor_cores(weight, op):
            return f"in {weight.dtype} {_ON_SIMT}"
        return self.why_not_here(weight)

    def is_off_tensor_cores(self, weight: Tensor, op: str) -> bool:
        """Whether `op` would run on simt, or not at all, on this weight's GPU and in its dtype. Never under `force`."""
        if self.force or not weight.is_cuda:
            return False
        shape = _USUAL_SHAPES[op]
        plans = self._explained(op, dtype=weight.dtype, **shape)["plans"] if weight.dtype in FLOAT_DTYPES else []
        chosen = plans[min(weight.get_device(), len(plans) - 1)]["chosen"] if plans else None
        return chosen is None or chosen["family"] == "simt"


def _planned_families(n: int, k: int, dtype: torch.dtype, format: str | None, device: int) -> frozenset[str | None]:
    choices = [
        json.loads(_core.decide_linear(m, n, k, str(dtype), format, device))["chosen"] for m in _USUAL_ROW_COUNTS
    ]
    return frozenset(choice and choice["family"] for choice in choices)
