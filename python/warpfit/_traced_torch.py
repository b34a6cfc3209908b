"""The torch functions, tensor methods and operators that a traced value has, in terms of the core's operations."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ._traced import Traced, Untraceable, index, operand

_UNARY = """neg bitwise_not logical_not abs detach floor ceil trunc round exp exp2 expm1 log log2 log1p sqrt sin cos
    atan tanh erf sigmoid bool long float"""
_BINARY = """mul true_divide remainder floor_divide fmod pow minimum maximum clamp_min clamp_max lt le gt ge eq ne
    logical_and logical_or bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"""
_ALIASES = """negative=neg absolute=abs arctan=atan fix=trunc multiply=mul subtract=sub divide=div clip=clamp less=lt
    less_equal=le greater=gt greater_equal=ge not_equal=ne min=minimum max=maximum int=long half=float bfloat16=float
    double=float type=to type_as=to special_expit=sigmoid contiguous=clone positive=clone all=bool any=bool
    __neg__=neg __pos__=clone __abs__=abs __invert__=bitwise_not __lt__=lt __le__=le __gt__=gt __ge__=ge __eq__=eq
    __ne__=ne"""
_OPERATORS = """add=add sub=sub mul=mul truediv=true_divide div=true_divide
    floordiv=floor_divide mod=remainder pow=pow and=bitwise_and or=bitwise_or xor=bitwise_xor
    lshift=bitwise_left_shift rshift=bitwise_right_shift"""


def _call(name: str, *values: Any) -> Any:
    return Traced(name, tuple([operand(value, name) for value in values]))


def _scaled(name: str, x: Any, other: Any, *, alpha: Any = None) -> Any:
    return _call(name, x, other if alpha is None else _call("mul", other, alpha))


def _div(x: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    names = {None: "true_divide", "floor": "floor_divide", "trunc": "trunc_divide"}
    if rounding_mode not in names:
        raise Untraceable(f"div has rounding_mode={rounding_mode!r}; expected None, 'floor' or 'trunc'")
    return _call(names[rounding_mode], x, other)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else _call("clamp_min", x, min)
    return x if max is None else _call("clamp_max", x, max)


def _to(x: Any, *args: Any, **kwargs: Any) -> Any:
    """Changes only between boolean, integer and float: widths and devices mean nothing to a traced value."""
    for each in (*args, *kwargs.values()):
        dtype = each.dtype if isinstance(each, (torch.Tensor, Traced)) else each
        if isinstance(dtype, torch.dtype):
            if dtype.is_complex:
                raise Untraceable(f"to({dtype}) is not supported")
            return _call("bool" if dtype == torch.bool else "float" if dtype.is_floating_point else "long", x)
    return x


def _full_like(x: Any, fill_value: Any, *, dtype: torch.dtype | None = None, **_placement: Any) -> Any:
    return _to(fill_value, dtype or x)


def _new_full(x: Any, size: Any, fill_value: Any, **kwargs: Any) -> Any:
    if size not in ((), [], (1,), [1], 1):
        raise Untraceable(f"new_full, new_ones or new_zeros has size {size}; expected ()")
    return _full_like(x, fill_value, **kwargs)


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    scaled = x * beta
    return _call("where", scaled > threshold, x, scaled.clamp_max(threshold).exp().log1p() / beta)


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "__getitem__": index,
    "add": lambda x, other, *, alpha=None: _scaled("add", x, other, alpha=alpha),
    "sub": lambda x, other, *, alpha=None: _scaled("sub", x, other, alpha=alpha),
    "div": _div,
    "clamp": _clamp,
    "to": _to,
    "clone": lambda x: x,
    "where": lambda condition, input, other: _call("where", condition, input, other),
    "masked_fill": lambda x, mask, value: _call("where", mask, _to(value, x), x),
    "logical_xor": lambda x, other: _call("bool", x) ^ _call("bool", other),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "log10": lambda x: x.log() / math.log(10),
    "tan": lambda x: x.sin() / x.cos(),
    "sign": lambda x: _to((x > 0).long() - (x < 0).long(), x),
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: x.abs() == math.inf,
    "isfinite": lambda x: x.abs() < math.inf,
    "relu": lambda x, inplace=False: _call("where", x <= 0, 0, x),
    "silu": lambda x, inplace=False: x * x.sigmoid(),
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    "full_like": _full_like,
    "ones_like": lambda x, **kwargs: _full_like(x, 1, **kwargs),
    "zeros_like": lambda x, **kwargs: _full_like(x, 0, **kwargs),
    "new_full": _new_full,
    "new_ones": lambda x, size, **kwargs: _new_full(x, size, 1, **kwargs),
    "new_zeros": lambda x, size, **kwargs: _new_full(x, size, 0, **kwargs),
}


def _unary(name: str) -> Callable[..., Any]:
    return lambda x: Traced(name, (operand(x, name),))


def _binary(name: str) -> Callable[..., Any]:
    return lambda x, other: Traced(name, (operand(x, name), operand(other, name)))


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, other: function(other, x)


def _naming(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Says which operation was given arguments that it lacks here, such as `dim` or `out`."""

    def named(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Untraceable:
            raise
        except TypeError as error:
            given = ", ".join([f"{len(args)} positional", *kwargs])
            raise Untraceable(f"{name} is not supported with these arguments: {given}") from error

    return named


def install() -> None:
    functions = {name: _unary(name) for name in _UNARY.split()}
    functions |= {name: _binary(name) for name in _BINARY.split()} | _COMPOSITES
    functions |= {alias: functions[name] for alias, name in (pair.split("=") for pair in _ALIASES.split())}
    functions |= {"clamp_min": lambda x, min: _clamp(x, min), "clamp_max": lambda x, max: _clamp(x, None, max)}
    for symbol, name in (pair.split("=") for pair in _OPERATORS.split()):
        functions |= {
            f"__{symbol}__": _binary(name),
            f"__i{symbol}__": _binary(name),
            f"__r{symbol}__": _reflected(_binary(name)),
        }
    for name, function in functions.items():
        Traced.functions[name] = function if name.startswith("__") else _naming(name, function)
        setattr(Traced, name, Traced.functions[name])
    Traced.where = lambda x, condition, other: _call("where", condition, x, other)  # type: ignore[attr-defined]
