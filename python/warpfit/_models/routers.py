"""The routers of transformers' experts, which hold a bare weight and call `F.linear` on it."""

import ast
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._layers import can_hold, product
from .._sharded import local
from .job import Job
from .modules import HOOKED, Extension, definition_of, extend
from .wrappers import is_foreign_hooked, own_class, rebind_forward


class Router(Extension):
    """Runs the stock code, in which `F.linear` is ours. Routers differ too much in the rest to be written again."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        stock = super().forward
        # Dynamo looks a function's globals up by their module's name.
        ours = None if is_dynamo_compiling() else _with_our_linear(getattr(stock, "__func__", None))
        return stock(*args, **kwargs) if ours is None else ours(self, *args, **kwargs)


@cache
def _with_our_linear(forward: Any) -> FunctionType | None:
    if not _multiplies_by_its_weight(forward):
        return None
    names = forward.__globals__ | {"F": SimpleNamespace(**vars(torch.nn.functional) | {"linear": product})}
    rebound = FunctionType(forward.__code__, names, argdefs=forward.__defaults__, closure=forward.__closure__)
    rebound.__kwdefaults__ = forward.__kwdefaults__
    return rebound


def rewrite(job: Job) -> None:
    for name, module in job.modules():
        kind, weight = own_class(module), module._parameters.get("weight")
        is_router = kind.__module__.startswith("transformers.") and kind.__name__.endswith("Router")
        if not is_router or weight is None or isinstance(module, Router):
            continue
        if (reason := _why_unrecognised(module, weight) or job.why_no_faster(weight)) is not None:
            job.skip(name, reason)
        else:
            extend(module, Router)
            rebind_forward(module)


def _why_unrecognised(router: torch.nn.Module, weight: Tensor) -> str | None:
    if _with_our_linear(own_class(router).forward) is None or weight.dim() != 2 or not can_hold(local(weight)):
        return "its product is not F.linear on its weight as that is stored"
    return HOOKED if is_foreign_hooked(router) else None


def _multiplies_by_its_weight(forward: Any) -> bool:
    """Some widen it to float32 first, where torch is as fast."""
    definition = definition_of(forward)
    if definition is None or forward.__globals__.get("F") is not torch.nn.functional:
        return False
    calls = [it for it in ast.walk(definition) if isinstance(it, ast.Call) and ast.unparse(it.func) == "F.linear"]
    return len(calls) == 1 and not calls[0].keywords and ast.unparse(calls[0].args[1]) == "self.weight"
