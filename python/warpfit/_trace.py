"""Turns a score or mask function into a program for the core.

The function is called again for each trace, with stand-ins for its arguments, so a trace is never stale. Numbers and
tensors are kept apart from the program, which is all that plans depend on.
"""

from collections.abc import Callable
from typing import Any

from . import _traced_torch
from ._traced import Mods, Traced, Untraceable, linearise, operand

_traced_torch.install()


_INDICES = ("batch", "head", "query", "key")


def trace(score_mod: Callable[..., Any] | None = None, mask_mod: Callable[..., Any] | None = None) -> Mods:
    functions = (score_mod, "score_mod", ("score", *_INDICES)), (mask_mod, "mask_mod", _INDICES)
    return linearise([_result(function, name, inputs) for function, name, inputs in functions if function is not None])


def _result(function: Callable[..., Any], name: str, inputs: tuple[str, ...]) -> Traced:
    if not callable(function):
        raise TypeError(f"{name} is a {type(function).__name__}; expected a function of ({', '.join(inputs)})")
    try:
        return Traced(name, (operand(function(*[Traced(each) for each in inputs]), "return"),))
    except Untraceable as error:
        error.args = (f"{name} cannot be traced: {error}",)
        raise
