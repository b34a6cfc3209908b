"""Turns a score or mask function into a program for the core.

The function is called with stand-ins for its arguments, and again whenever anything that it reads may have changed.
Numbers and tensors are kept apart from the program, which is all that plans depend on.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from . import _traced_torch
from ._surroundings import surroundings
from ._traced import NO_MODS, Mods, Traced, Untraceable, linearise, operand

_traced_torch.install()

type Function = Callable[..., Any] | None

_INDICES = ("batch", "head", "query", "key")
_MOST_KEYS = 1024


class _Trace(NamedTuple):
    """`Mods` for any call with the same surroundings. It holds no tensor, so it keeps none alive."""

    places: list[int]  # Of the captured tensors, among those of the surroundings.
    integers: Sequence[int]
    reals: Sequence[float]
    program: str


# By their surroundings. None where a trace cannot be reused.
_known: dict[object, _Trace | None] = {}
_seen: set[object] = set()


class _Watch(TorchFunctionMode):
    """Notices a function's own use of tensors, such as `item()`, which a later trace would have to repeat."""

    saw_work = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_work = self.saw_work or Traced not in types
        return function(*args, **(kwargs or {}))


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


def trace(score_mod: Function, mask_mod: Function, device: torch.device) -> Mods:
    """For a call on `device`."""
    if score_mod is None and mask_mod is None:
        return NO_MODS
    if not is_dynamo_compiling() and (found := surroundings(score_mod, mask_mod)) is not None:
        key, tensors = found
        if (known := _known.get(key)) is not None:
            return Mods([tensors[place] for place in known.places], known.integers, known.reals, known.program)
        if key in _seen and key not in _known:
            return _remember(key, tensors, score_mod, mask_mod, device)
        if len(_seen) >= _MOST_KEYS:
            _seen.clear()
            _known.clear()
        _seen.add(key)  # Only a second call pays for being watched.
    return linearise(_results(score_mod, mask_mod, device), device)


def _remember(
    key: object, tensors: list[torch.Tensor], score_mod: Function, mask_mod: Function, device: torch.device
) -> Mods:
    watch = _Watch()
    with watch:
        results = _results(score_mod, mask_mod, device)
        is_pure = torch._C._is_torch_function_mode_enabled() and not watch.saw_work
    mods = linearise(results, device)
    index = {id(tensor): place for place, tensor in enumerate(tensors)}
    places = [index[id(tensor)] for tensor in mods.captured if id(tensor) in index]
    is_reusable = is_pure and len(places) == len(mods.captured)
    _known[key] = _Trace(places, mods.integers, mods.reals, mods.program) if is_reusable else None
    return mods


def _results(score_mod: Function, mask_mod: Function, device: torch.device) -> list[Traced]:
    results = [] if score_mod is None else [_result(score_mod, "score_mod", ("score", *_INDICES), device)]
    if mask_mod is not None:
        results.append(_result(mask_mod, "mask_mod", _INDICES, device))
    return results


def _result(function: Callable[..., Any], name: str, inputs: tuple[str, ...], device: torch.device) -> Traced:
    if not callable(function):
        raise TypeError(f"{name} is a {type(function).__name__}; expected a function of ({', '.join(inputs)})")
    try:
        return Traced(name, (operand(_call(function, [Traced(each, (), device) for each in inputs]), "return"),))
    except Untraceable as error:
        error.args = (f"{name} cannot be traced: {error}",)
        raise
