"""The stand-in for one number inside a score or mask function, and the program that such stand-ins record."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import torch

# The core reads these as they lie.
_READABLE = (torch.bool, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32)
_MOST_LINES = 4096
_ARGUMENTS = frozenset(("score", "batch", "head", "query", "key"))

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
    """Score and mask functions, in a form that an operator can carry. python/src/expr.cpp reads it.

    A last line of "blocks" says that the last tensor is a table of blocks, whose sizes are the last two integers.
    """

    captured: Sequence[torch.Tensor] = ()
    integers: Sequence[int] = ()
    reals: Sequence[float] = ()
    program: str = ""  # Empty for no functions.


NO_MODS = Mods()


class Untraceable(TypeError, AttributeError):
    """An `AttributeError` too, so that `hasattr` works on a stand-in."""


class Traced:
    """An operation on other stand-ins. `source` is a number's value, a `load`'s tensor or an argument's device.

    A `load` is not a number yet while one of its operands is None: it is a tensor with axes left to index.
    """

    __array_ufunc__ = None
    functions: ClassVar[dict[str, Callable[..., Any]]] = {}
    shape = torch.Size()
    ndim = 0
    line: int | None = None  # Its place in the program, once it has one.

    def __init__(self, operation: str, operands: tuple[Any, ...] = (), source: Any = None) -> None:
        self.operation = operation
        self.operands = operands
        self.source = source
        # Only for `dtype`, which functions read while they are traced. The core works out types for itself.
        self.kind: int = _KINDS[operation] if operation in _KINDS else _kind_of(operands, source)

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

    @property
    def device(self) -> torch.device:
        """That of the call, if any argument leads to it."""
        seen, path = set(), [self]
        while path:
            node = path.pop()
            if node.operation in _ARGUMENTS:
                return torch.device(node.source)
            if id(node) not in seen:
                seen.add(id(node))
                path.extend([each for each in node.operands if each is not None])
        return torch.device("cpu")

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


def _kind_of(operands: tuple[Traced, ...], tensor: torch.Tensor | None) -> int:
    if tensor is not None:
        return _REAL if tensor.is_floating_point() else _BOOLEAN if tensor.dtype == torch.bool else _INTEGER
    kind = _BOOLEAN
    for each in operands:
        if each.kind > kind:
            kind = each.kind
    return kind


def operand(value: Any, operation: str) -> Traced:
    """`value` as one traced number."""
    if isinstance(value, Traced):
        if value.operation == "load":
            for each in value.operands:
                if each is None:
                    raise _not_one_number(value.source, operation)
        return value
    if type(value) is int and -(2**63) <= value < 2**63:
        return Traced("integer", (), value)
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
    if isinstance(key, Traced) and isinstance(target, torch.Tensor) and target.ndim == 1:
        return Traced("load", (operand(key, "indexing"),), target)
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
    for axis, item in zip(axes[: len(items)], items, strict=True):
        if isinstance(item, slice):
            tensor = tensor[(slice(None),) * axis + (item,)]
        elif isinstance(item, int) and not -tensor.shape[axis] <= item < tensor.shape[axis]:
            raise IndexError(f"index {item} is out of bounds for axis {axis} of a tensor of shape {list(tensor.shape)}")
        else:
            indices[axis] = operand(item, "indexing")
    return Traced("load", tuple(indices), tensor)


def linearise(results: Sequence[Traced], device: torch.device) -> Mods:
    """Lists what the results need, each step after its operands, and the last result first."""
    lines: list[str] = []
    listed: list[Traced] = []
    sources: list[torch.Tensor] = []
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    reals: list[float] = []
    path = list(results)
    while path:
        node = path[-1]
        ending = ""
        for each in node.operands:
            if each.line is None:
                path.append(each)
                break
            ending += f" {each.line}"
        else:
            path.pop()
            step = _number_in(node) if node.operation == "load" and _is_host_number(node.source, device) else node
            line = step.operation
            if line == "load":
                slot = [*[source is node.source for source in sources], True].index(True)
                if slot == len(sources):
                    sources.append(node.source)
                    tensors.append(_readable(node.source, device))
                line = f"load {slot}"
            elif step.source is not None and line not in _ARGUMENTS:
                values = reals if line == "real" else integers
                line = f"{line} {len(values)}"
                values.append(step.source)
            node.line = len(lines)
            lines.append(line + ending)
            listed.append(node)
            if len(lines) > _MOST_LINES:
                break
    for node in listed:  # A closure may keep a stand-in for its next call.
        node.line = None
    if len(lines) > _MOST_LINES:
        raise ValueError(f"score_mod and mask_mod have more than {_MOST_LINES} steps")
    return Mods(tensors, integers, reals, "\n".join(lines))


def _is_host_number(tensor: torch.Tensor, device: torch.device) -> bool:
    """torch takes a CPU tensor with no axes beside GPU tensors. Unless it needs a gradient, it can go as a number."""
    is_beside = tensor.ndim == 0 and tensor.is_cpu and device.type != "cpu"
    return is_beside and not tensor.requires_grad and not torch.compiler.is_compiling()


def _number_in(load: Traced) -> Traced:
    return operand(load.source.item(), "a captured tensor")


def _readable(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.is_complex():
        raise TypeError(f"a captured tensor has dtype {tensor.dtype}; expected a real one")
    if tensor.ndim == 0 and tensor.is_cpu:
        tensor = tensor.to(device)
    if tensor.dtype in _READABLE:
        return tensor.resolve_neg()
    return tensor.float() if tensor.is_floating_point() else tensor.long()
