"""Which calls of a traced graph are worth replacing, and the record of those that are not."""

import json
import operator
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .. import _core
from .._dispatch import FLOAT_DTYPES
from .._report import Skipped, skipped_modules

FORCE_REMEDY = "options={'warpfit.force': True} replaces it anyway"

_PRODUCTS = (torch.nn.functional.linear, torch.mm, torch.addmm, torch.matmul, operator.matmul, "mm", "addmm", "matmul")
_USUAL_SIZE = 1024


class Kind(NamedTuple):
    """All that decides whether a product is replaced. The planner sees to its shape, at run time."""

    device: torch.device
    dtype: torch.dtype


def calls_in(graph: GraphModule) -> Iterator[Node]:
    """With those in the bodies of checkpoints, conditions and the like."""
    for module in graph.modules():
        if isinstance(module, GraphModule):
            yield from [node for node in module.graph.nodes if node.op in ("call_function", "call_method")]


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def leave_alone(node: Node, reason: str) -> None:
    """Lists the call under the path of the module that makes it."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    path = paths[-1].replace("._modules['", ".").replace("L['", "").replace("']", "") if paths else node.name
    skipped_modules[Skipped(path.removeprefix("self."), f"torch.compile: {reason}")] = None


def why_not_served(kind: Kind, force: bool) -> str | None:
    """What holds for every operation."""
    if kind.dtype not in FLOAT_DTYPES or kind.device.type not in ("cuda", "cpu"):
        return f"it is {kind.dtype} on {kind.device.type}; expected float16, bfloat16 or float32 on cuda or cpu"
    if kind.device.type == "cpu" and not force:
        return f"it is on the CPU, where torch is as fast; {FORCE_REMEDY}"
    if kind.dtype == torch.float32 and not force:
        return "in float32 torch is as fast; use float16, bfloat16 or autocast"
    return None


def why_no_faster(decision: dict[str, Any]) -> str | None:
    if decision["chosen"] is None:
        return "no family can run it here; see explain()"
    if decision["chosen"]["family"] == "simt":
        return f"it would run on simt, which is slower than torch; {FORCE_REMEDY}"
    return None


def kinds_of_products(graph: GraphModule, force: bool) -> frozenset[Kind]:
    """Those to replace. It is settled here, because Inductor's passes do not run when its cache has the graph."""

    @cache
    def why_not(kind: Kind) -> str | None:
        if (reason := why_not_served(kind, force)) or force:
            return reason
        sizes = (_USUAL_SIZE,) * 3
        return why_no_faster(json.loads(_core.decide_linear(*sizes, str(kind.dtype), None, kind.device.index)))

    kinds = set()
    for node in calls_in(graph):
        if isinstance(result := example_of(node), Tensor) and result.is_floating_point():
            kinds.add(kind := Kind(result.device, result.dtype))
            if node.target in _PRODUCTS and (reason := why_not(kind)):
                leave_alone(node, reason)
    return frozenset(kind for kind in kinds if why_not(kind) is None)
