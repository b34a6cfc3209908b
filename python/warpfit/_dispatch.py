"""What the operations share in dealing with torch's dispatcher.

An eager call on ordinary tensors goes straight to the core, because the dispatcher costs more than a launch. Compilers,
tracers, modes and tensor subclasses get the same function as an operator in `torch.ops.warpfit`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _core

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

library = torch.library.Library("warpfit", "DEF")  # type: ignore[no-untyped-call]


def define[**P, R](schema: str, run: Callable[P, R], fake: Callable[..., Any]) -> Callable[P, R]:
    """Makes `run` an operator. `fake` only allocates its results."""
    name = library.define(schema)  # type: ignore[no-untyped-call]
    library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"warpfit::{name}", fake, lib=library)
    operator: Callable[P, R] = getattr(torch.ops.warpfit, name).default
    return operator


def define_gradient(name: str, differentiate: Callable[..., Any], save: Callable[..., None] | None = None) -> None:
    torch.library.register_autograd(f"warpfit::{name}", differentiate, setup_context=save, lib=library)


def with_gaps(gradients: Sequence[Tensor], wanted: Sequence[object]) -> list[Tensor | None]:
    """An operator gives only the wanted gradients. This puts None in the places of the others."""
    remaining = iter(gradients)
    return [next(remaining) if each else None for each in wanted]


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, less its slow look for torch.func's transforms: no call under those is direct."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply


def is_direct(first: Tensor, *others: Tensor | None) -> bool:
    """Whether a call on these tensors may skip the dispatcher."""
    return not is_dynamo_compiling() and _core.is_direct(first, *others) and not first.is_meta


def wants_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def unobserved(is_eager: bool) -> AbstractContextManager[None]:
    """For reading a direct call's tensors: under `torch.set_default_device`, each attribute is a call in Python."""
    return torch._C.DisableTorchFunction() if is_eager else nullcontext()


def check_tensor(name: str, value: object, expected: str = "a tensor") -> None:
    """Refuses what has no plain shape and strides, before anything asks for them."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; expected {expected}")
    if value.is_nested or value.layout != torch.strided:
        kind = "is a nested tensor" if value.is_nested else f"has layout {value.layout}"
        raise TypeError(f"{name} {kind}; expected a dense tensor")


def check_floats(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} has dtype {tensor.dtype}; expected float16, bfloat16 or float32")


def check_indices(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} has dtype {tensor.dtype}; expected int32 or int64")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; expected True or False")


def aligned_sizes(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs that broadcasting matches. The Dynamo of torch 2.6 takes `zip(strict=False)` for strict."""
    return [(first[-axis], second[-axis]) for axis in range(1, min(len(first), len(second)) + 1)]


def broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    sizes = aligned_sizes(shape, target)
    return len(shape) <= len(target) and not any(size != wanted and size != 1 for size, wanted in sizes)


def check_devices(**tensors: Tensor | None) -> None:
    """For fake kernels: one meta argument sends a whole call there, and it would return uninitialised memory."""
    devices = {name: tensor.device for name, tensor in tensors.items() if tensor is not None}
    if len(set(devices.values())) > 1:
        places = ", ".join(f"{name} is on {device}" for name, device in devices.items())
        raise ValueError(f"{places}; expected one device")


def check_no_tangents(op: str, *tensors: Tensor | None) -> None:
    """An operator with no forward-mode rule would drop the tangents in silence."""
    if forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]
        for tensor in tensors
    ):
        raise NotImplementedError(f"warpfit.{op} has no forward-mode derivative; use backward()")


def check_first_derivative(op: str) -> None:
    """For a backward pass that autograd cannot record."""
    if torch.is_grad_enabled():
        raise NotImplementedError(f"warpfit.{op} has no second derivative, which create_graph=True asks for")


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    device_type = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Leaves quantised and other data alone."""
    return tensor.to(dtype) if tensor.dtype != dtype and tensor.dtype in FLOAT_DTYPES else tensor
