"""Recognising a module, and changing how it computes while it stays the same object."""

import ast
import hashlib
import inspect
import sys
import textwrap
from functools import cache
from types import CodeType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules import module as torch_module

from .._report import Skipped, skipped_modules
from .revisions import ORIGINALS

HOOKED = "it has hooks, or its forward was replaced"
# By the modules that define them. A layer's checkpointing is wrapped around each subclass's `forward`, ours too.
_HARMLESS_WRAPPERS = ("transformers.utils.deprecation", "transformers.modeling_layers", "kernels.")

is_transformed = torch._C._are_functorch_transforms_active  # By torch.func, which the operations do not support.


def is_hooked(module: Module) -> bool:
    """Whether calling this module does more than its class's `forward`. Cheap enough to ask at every call."""
    state = module.__dict__
    return bool(
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or "forward" in state
    )


def has_global_hooks() -> bool:
    """Whether something watches the calls of all modules, so that none may be skipped."""
    return bool(
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def note_fallback(module: Module, reason: str) -> None:
    """Lists a call that ran stock code in `report().skipped`, by its class: a module does not know its own name."""
    if not is_dynamo_compiling():
        skipped_modules[Skipped(type(module).__name__, reason)] = None


def fingerprint(function: object) -> str | None:
    """Names a function by its code, without its name, decorators, annotations, comments and layout.

    A later version of one of transformers' functions keeps the first one's name, if `revisions.py` lists it.
    """
    code = getattr(function, "__code__", None)
    return None if code is None else _fingerprint(code)


@cache
def _fingerprint(code: CodeType) -> str | None:
    definition = _definition(code)
    if definition is None:
        return None
    text = "\n".join(ast.unparse(node) for node in (definition.args, *definition.body))
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return ORIGINALS.get(digest, digest)


def undecorated(function: Any) -> Any:
    """Without the wrappers by which transformers accepts old arguments, checkpoints, or offers the Hub's kernels."""
    if isinstance(function, Module) and _only_passes_on(type(function).forward):
        return inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return inspect.unwrap(function, stop=lambda wrapper: not _only_passes_on(wrapper))


def _only_passes_on(wrapper: object) -> bool:
    return str(getattr(wrapper, "__globals__", {}).get("__name__")).startswith(_HARMLESS_WRAPPERS)


def defined_beside(module_class: type, name: str) -> Any:
    """A global of the file that defines this class or, for users' subclasses and FSDP's, its nearest base. Or None."""
    for each in module_class.__mro__:
        if (found := getattr(sys.modules.get(each.__module__), name, None)) is not None:
            return found
    return None


def definition_of(function: object) -> ast.FunctionDef | None:
    """A function's source, without its docstring and its arguments' annotations. Do not change it."""
    code = getattr(function, "__code__", None)
    return None if code is None else _definition(code)


@cache
def _definition(code: CodeType) -> ast.FunctionDef | None:
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError, ValueError):
        return None
    if not isinstance(definition, ast.FunctionDef):
        return None
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
    definition.body = definition.body[ast.get_docstring(definition) is not None :]
    return definition


def constant_when_compiled[F](function: F) -> F:
    """`torch.compiler.assume_constant_result`, which would import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


class Extension(Module):
    """Base of the mixins that `extend` puts in front of a module's class. `super().forward` is the stock one."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Pickle cannot find a class that was made at run time. Wrappers such as FSDP's add classes in front of ours.
        made = next(each for each in type(self).__mro__ if "_warpfit_made" in vars(each))
        return _new_extended, made.__bases__, self.__getstate__()  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        return ", ".join(filter(None, (super().extra_repr(), "kernels=warpfit")))


def extend(module: Module, mixin: type) -> None:
    """Gives the module a subclass of its class, of the same name, in which `mixin` comes first."""
    if not isinstance(module, mixin):
        stock: type = type(module)
        module.__class__ = _extended(mixin, stock)


@cache
def _extended(mixin: type, stock: type) -> type[Module]:
    # transformers finds a class's source by its module, and names the class in configurations and device maps.
    return type(stock.__name__, (mixin, stock), {"__module__": stock.__module__, "_warpfit_made": True})


def _new_extended(mixin: type, stock: type) -> Module:
    return object.__new__(_extended(mixin, stock))
