"""The stand-in for one number inside a score or mask function, and the program that such stand-ins record."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import torch

# The core reads these as they lie.
_READABLE = (torch.bool, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32)
_MOST_LINES = 4096

_BOOLEAN, _INTEGER, _REAL = range(3)
# Other operations give the widest of their operands.
_KINDS = {
    name: kind
    for kind, names in (
        (_BOOLEAN, "boolean bool lt le gt ge eq ne logical_and logical_or logical_not"),
        (_INTEGER, "integer long batch head query key"),
        (_REAL, "real float score true_divide exp exp2 expm1 log log2 log1p sqrt sin cos atan tanh erf sigmoid"),
    )
    for name in names.split()
}


class Mods(NamedTuple):
    """Score and mask functions, in a form that an operator can carry. `_core.expr_functions` reads it."""

    captured: Sequence[torch.Tensor] = ()
    integers: Sequence[int] = ()
    reals: Sequence[float] = ()
    program: str = ""  # Empty for no functions.


class Untraceable(TypeError, AttributeError):
    """An `AttributeError` too, so that `hasattr` works on a stand-in."""


class Traced:
    """An operation on other stand-ins. `source` is the value of a number, or the tensor of a `load`.

    A `load` is not a number yet while one of its operands is None: it is a tensor with axes left to index.
    """

    __array_ufunc__ = None
    functions: ClassVar[dict[str, Callable[..., Any]]] = {}
    shape = torch.Size()
    ndim = 0
    device = torch.device("cpu")

    def __init__(self, operation: str, operands: tuple[Any, ...] = (), source: Any = None) -> None:
        self.operation = operation
        self.operands = operands
        self.source = source
        self.line: int | None = None  # Its place in the program, once it has one.
        self.kind: int = _kind_of(operation, operands, source)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        if name not in cls.functions:
            raise Untraceable(f"torch.{name} is not supported")
        if function is torch.Tensor.where:  # The method takes the condition second.
            return cls.where(*args, **(kwargs or {}))  # type: ignore[attr-defined]
        return cls.functions[name](*args, **(kwargs or {}))

    def __getattr__(self, name: str) -> NoReturn:
        raise Untraceable(f"Tensor.{name} is not supported")

    @property
    def dtype(self) -> torch.dtype:
        return (torch.bool, torch.int64, torch.float32)[self.kind]

    def __bool__(self) -> NoReturn:
        raise Untraceable(
            "it branches on a traced value (bool, if, and, or, not, min, max, a < b < c); "
            "use torch.where, &, |, ~, torch.minimum or torch.maximum"
        )

    def __index__(self) -> NoReturn:
        raise Untraceable("int() of a traced value, or its use as a slice bound or list index; index a tensor instead")

    def __float__(self) -> NoReturn:
        raise Untraceable("float() of a traced value, as in the math module; use torch's function instead")

    def __iter__(self) -> NoReturn:
        raise Untraceable("it iterates over a traced value")


def _kind_of(operation: str, operands: tuple[Traced, ...], source: Any) -> int:
    """Only for `dtype`, which functions read while they are traced. The core works out types for itself."""
    if operation == "load":
        return _REAL if source.is_floating_point() else _BOOLEAN if source.dtype == torch.bool else _INTEGER
    if operation in _KINDS:
        return _KINDS[operation]
    return max([each.kind for each in operands])


def operand(value: Any, operation: str) -> Traced:
    """`value` as one traced number."""
    if isinstance(value, Traced):
        if value.operation == "load" and any(each is None for each in value.operands):
            raise _not_one_number(value.source, operation)
        return value
    if isinstance(value, bool):
        return Traced("boolean", (), int(value))
    if isinstance(value, torch.Tensor):
        if value.numel() != 1:
            raise _not_one_number(value, operation)
        return Traced("load", (), value.reshape(()) if value.ndim else value)
    if isinstance(value, (int, numbers.Integral)):
        if not -(2**63) <= int(value) < 2**63:
            raise Untraceable(f"{operation} is given {value}, which does not fit 64 bits")
        return Traced("integer", (), int(value))
    if isinstance(value, (float, numbers.Real)):
        return Traced("real", (), float(value))
    raise Untraceable(f"{operation} is given a {type(value).__name__}; expected a number or a tensor")


def _not_one_number(tensor: torch.Tensor, operation: str) -> Untraceable:
    return Untraceable(f"{operation} is given a tensor of shape {list(tensor.shape)}; index each of its axes first")


def index(target: Any, key: Any) -> Traced:
    """`target[key]`, where the target is a tensor or one that is partly indexed."""
    indices: list[Traced | None]
    if isinstance(target, torch.Tensor):
        tensor, indices = target, [None] * target.ndim
    elif target.operation == "load":
        tensor, indices = target.source, list(target.operands)
    else:
        raise Untraceable(f"it indexes the result of {target.operation}, which is one number")
    axes = [axis for axis, each in enumerate(indices) if each is None]
    items = list(key) if isinstance(key, tuple) else [key]
    for place, item in enumerate(items):
        if item is Ellipsis:
            items[place : place + 1] = [slice(None)] * (len(axes) - len(items) + 1)
            break
    if len(items) > len(axes):
        raise Untraceable(f"a tensor of shape {list(tensor.shape)} is given too many indices")
    for axis, item in zip(axes, items, strict=False):
        if isinstance(item, slice):
            tensor = tensor[(slice(None),) * axis + (item,)]
        elif isinstance(item, int) and not -tensor.shape[axis] <= item < tensor.shape[axis]:
            raise IndexError(f"index {item} is out of bounds for axis {axis} of a tensor of shape {list(tensor.shape)}")
        else:
            indices[axis] = operand(item, "indexing")
    return Traced("load", tuple(indices), tensor)


def linearise(results: Sequence[Traced]) -> Mods:
    """Lists what the results need, each step after its operands."""
    lines: list[str] = []
    listed: list[Traced] = []
    sources: list[torch.Tensor] = []
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    reals: list[float] = []
    path = [(result, False) for result in results]
    while path:
        node, is_ready = path.pop()
        if node.line is not None:
            continue
        line = node.operation
        if line == "load":
            slot = [*[source is node.source for source in sources], True].index(True)
            if slot == len(sources):
                sources.append(node.source)
                tensors.append(_readable(node.source))
            line += f" {slot}"
        elif node.source is not None:
            values = reals if line == "real" else integers
            line += f" {len(values)}"
            values.append(node.source)
        if node.operands and not is_ready:
            path.append((node, True))
            path.extend([(each, False) for each in reversed(node.operands)])
            continue
        for each in node.operands:
            line += f" {each.line}"
        node.line = len(lines)
        lines.append(line)
        listed.append(node)
        if len(lines) > _MOST_LINES:
            raise ValueError(f"score_mod and mask_mod have more than {_MOST_LINES} steps")
    for node in listed:  # A closure may keep a stand-in for its next call.
        node.line = None
    return Mods(tensors, integers, reals, "\n".join(lines))


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        raise TypeError(f"a captured tensor has dtype {tensor.dtype}; expected a real one")
    if tensor.dtype in _READABLE:
        return tensor.resolve_neg()
    return tensor.float() if tensor.is_floating_point() else tensor.long()
