"""All that a score or mask function can read, as a key. Tracing costs more than the rest of a call.

A function has a key only if it changes nothing, and reads nothing but numbers, tensors and other such functions.
"""

import dis
import math
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import torch

from ._traced import Traced

_MOST_ITEMS = 256  # It also ends the walk of a function that names itself.
_MODULES = (torch, torch.nn.functional, math)
_CONSTANTS = frozenset((type(None), bool, int, str, torch.dtype))
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_BUILTINS = frozenset(("abs", "bool", "float", "int", "max", "min", "pow", "range", "round"))
_CHANGES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_")


def surroundings(*functions: Callable[..., Any] | None) -> tuple[tuple[object, ...], list[torch.Tensor]] | None:
    """The key, and the tensors in the order that it mentions them. Their values are not part of it."""
    key: list[object] = []
    tensors: list[torch.Tensor] = []
    places: dict[int, int] = {}
    items: list[Any] = [*functions]
    for item in items:
        kind = type(item)
        if kind in _CONSTANTS:
            key += kind, item
        elif kind in _TENSORS:
            key += item.dtype, item.shape, places.setdefault(id(item), len(tensors))
            tensors.append(item)
        elif kind is float:
            key += kind, item.hex()
        elif kind is tuple:
            key += kind, len(item)
            items += item
        elif kind is FunctionType and (read := _read_by(item)) is not None:
            key.append(item.__code__)
            items += read
        elif any(item is module for module in _MODULES):
            key.append(item)
        else:
            return None
        if len(items) > _MOST_ITEMS:
            return None
    return tuple(key), tensors


def _read_by(function: FunctionType) -> list[object] | None:
    names, known = _globals_of(function.__code__), function.__globals__
    if names is None or function.__kwdefaults__:
        return None
    try:
        read = [cell.cell_contents for cell in function.__closure__ or ()]
        for name in names:
            read.append((known[name],) if name in known or name not in _BUILTINS else None)
    except (KeyError, ValueError):  # Another builtin, or a name that has no value yet.
        return None
    return [*read, function.__defaults__]


@lru_cache(1024)
def _globals_of(code: CodeType) -> tuple[str, ...] | None:
    """None if the code changes something, holds other code, or asks for an attribute that could be some state."""
    steps = list(dis.get_instructions(code))
    for step in steps:
        if step.opname.startswith(_CHANGES) or isinstance(step.argval, CodeType):
            return None
        if step.opname.endswith("_ATTR") and not _is_stateless(step.argval):
            return None
    return tuple({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})


def _is_stateless(attribute: str) -> bool:
    is_dtype = isinstance(vars(torch).get(attribute), torch.dtype)
    return attribute in Traced.functions or is_dtype or (attribute in vars(math) and not attribute.startswith("_"))
