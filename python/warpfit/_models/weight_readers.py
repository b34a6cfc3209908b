"""Finding the layers whose `weight` a parent reads for itself. Quantised, it would be read without its scales."""

import dis
import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType

from torch.nn import Module

_HARMLESS = ("device", "is_cuda", "shape", "size")


def layers_read_by_parents(model: Module) -> Iterator[Module]:
    for parent in model.modules():
        kind: type = type(parent)
        if names := _names_read_by(kind):
            yield from (layer for path, layer in parent.named_modules() if path.rpartition(".")[2] in names)


@cache
def _names_read_by(module_class: type) -> frozenset[str]:
    """Each `name` in `….name.weight`, in `forward` and the methods that it reaches."""
    names: set[str] = set()
    pending, seen = ["forward"], {"forward"}
    while pending:
        for code in _definitions(module_class, pending.pop()):
            # Bytecode, since a class from a notebook has no source.
            loads = [step.argval if step.opname == "LOAD_ATTR" else None for step in dis.get_instructions(code)]
            chains = zip(loads, loads[1:], loads[2:], strict=False)
            names |= {name for name, middle, last in chains if name and middle == "weight" and last not in _HARMLESS}
            pending += set(code.co_names) - seen
            seen.update(code.co_names)
    return frozenset(names)


def _definitions(module_class: type, method: str) -> Iterator[CodeType]:
    """Those of its bases too, which `super()` reaches. Our own know of the scales."""
    for each in module_class.__mro__:
        function = vars(each).get(method)
        if inspect.isfunction(function) and not each.__module__.startswith("warpfit."):
            code = getattr(inspect.unwrap(function), "__code__", None)
            yield from (part for part in (code, *getattr(code, "co_consts", ())) if isinstance(part, CodeType))
