"""What tensor parallelism and device maps put around a layer. They move its operands, and leave its arithmetic."""

from types import CellType
from typing import Any

from torch.nn import Module

from .._sharded import is_dtensor

_TORCH_PARALLELISM = "torch.distributed."


def is_foreign_hooked(module: Module) -> bool:
    """Whether anything but those watches or replaces this module's `forward`."""
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    if any(
        not str(getattr(hook, "__module__", "")).startswith(_TORCH_PARALLELISM)
        for each in hooks
        for hook in each.values()
    ):
        return True
    if "forward" not in vars(module):
        return False
    cell = _parallel_cell(module)
    inner = vars(module).get("_old_forward") if cell is None else cell.cell_contents
    return getattr(inner, "__func__", None) is not type(module).forward


def is_tensor_parallel(module: Module) -> bool:
    """Whether transformers' tensor parallelism wraps it."""
    return _parallel_cell(module) is not None


def is_placed_elsewhere(layer: Any) -> bool:
    """Whether a wrapper manages the layer's weight, so that it cannot be replaced."""
    return is_dtensor(layer.weight) or (layer.weight.is_meta and "_old_forward" in vars(layer))


def own_class(module: Module) -> type[Module]:
    """The module's class, without the one that FSDP puts in front of it."""
    first, *others = type(module).__bases__
    return others[0] if first.__name__ == "FSDPModule" and len(others) == 1 else type(module)


def change_class(module: Module, new: type[Module]) -> None:
    """Keeps the object, so that every reference to it follows, and keeps these wrappers."""
    old = type(module)
    module.__class__ = new if own_class(module) is old else type(old.__name__, (old.__bases__[0], new), {})
    rebind_forward(module)


def rebind_forward(module: Any) -> None:
    """Points a wrapper at the `forward` of the module's new class, since it holds that of the old one."""
    forward = type(module).forward.__get__(module)
    if (cell := _parallel_cell(module)) is not None:
        cell.cell_contents = forward
    elif "_old_forward" in vars(module):  # Of the `accelerate` package's device hooks.
        module._old_forward = forward


def _parallel_cell(module: Module) -> CellType | None:
    wrapper: Any = vars(module).get("forward")
    if getattr(wrapper, "__name__", None) != "tp_forward":
        return None
    cells: dict[str, CellType] = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
    return cells.get("original_forward")
