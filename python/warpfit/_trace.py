"""Turns a score or mask function into a program for the core.

The function is called again for each trace, with stand-ins for its arguments, so a trace is never stale. Numbers and
tensors are kept apart from the program, which is all that plans depend on.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from . import _traced_torch
from ._traced import NO_MODS, Mods, Traced, Untraceable, linearise, operand

_traced_torch.install()


_INDICES = ("batch", "head", "query", "key")


class _Disguises(TorchFunctionMode):
    """Shows stand-ins to a function as tensors, since `torch.compile` lacks many operators for any other object."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.behind: dict[torch.Tensor, Traced | None] = {}

    def hide(self, value: Traced) -> torch.Tensor:
        tensor = torch.empty((), dtype=value.dtype, device=self.device)
        self.behind[tensor] = value
        return tensor

    def reveal(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple([self.reveal(item) for item in value])
        if not isinstance(value, torch.Tensor):
            return value
        revealed = self.behind.get(value, value)
        if revealed is None:
            raise Untraceable("it reads a value that it changed in place; assign the result instead")
        return revealed

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        revealed = self.reveal((*args, *kwargs.values()))
        items = [item for value in revealed for item in (value if isinstance(value, tuple) else (value,))]
        if not any(isinstance(item, Traced) for item in items):
            return function(*args, **kwargs)
        if function.__name__ == "__get__":
            attribute = function(*args)
            if not isinstance(attribute, torch.Tensor):  # Such as `dtype`, which the disguise has right.
                return attribute
        # `x += y` arrives as `add_`. It gives a new value, as it does for a stand-in, so the old one must not be read.
        if function.__name__ in ("add_", "sub_", "mul_", "div_", "floor_divide_", "remainder_", "pow_"):
            function = getattr(torch, function.__name__[:-1])
            self.behind[args[0]] = None
        named = dict(zip(kwargs, revealed[len(args) :], strict=True))
        return self.hide(Traced.__torch_function__(function, types, revealed[: len(args)], named))


def _call(function: Callable[..., Any], arguments: list[Traced]) -> Any:
    if not is_dynamo_compiling():
        return function(*arguments)
    disguises = _Disguises(arguments[0].source)
    tensors = [disguises.hide(argument) for argument in arguments]
    with disguises:
        result = function(*tensors)
    return disguises.reveal(result)


def trace(score_mod: Callable[..., Any] | None, mask_mod: Callable[..., Any] | None, device: torch.device) -> Mods:
    """For a call on `device`."""
    results = [] if score_mod is None else [_result(score_mod, "score_mod", ("score", *_INDICES), device)]
    if mask_mod is not None:
        results.append(_result(mask_mod, "mask_mod", _INDICES, device))
    return linearise(results, device) if results else NO_MODS


def _result(function: Callable[..., Any], name: str, inputs: tuple[str, ...], device: torch.device) -> Traced:
    if not callable(function):
        raise TypeError(f"{name} is a {type(function).__name__}; expected a function of ({', '.join(inputs)})")
    try:
        return Traced(name, (operand(_call(function, [Traced(each, (), device) for each in inputs]), "return"),))
    except Untraceable as error:
        error.args = (f"{name} cannot be traced: {error}",)
        raise
