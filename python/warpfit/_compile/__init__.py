"""`torch.compile(backend="warpfit")`. torch loads this when it is first asked for; `import warpfit` does not.

Attention is replaced in Dynamo's graph, where it is still one call. Products are replaced in the graphs that Inductor
is about to lower, where both passes, autocast's casts and all mutation are spelled out.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule

from .._scope import scope, tune
from . import attention
from .eligibility import Kind, kinds_of_products
from .products import replace_products

_FORCE, _TUNE = "warpfit.force", "warpfit.tune"
_HOOK = "post_grad_custom_pre_pass"
_SOURCES = tuple(sorted(map(str, Path(__file__).parent.parent.rglob("*.py"))))


class Backend:
    """Inductor, with warpfit's products and attention. `mode` and `options` are Inductor's, and ours beside them."""

    __name__ = "warpfit"

    def __call__(
        self,
        graph: GraphModule,
        inputs: Sequence[Any],
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        theirs = dict(options or {})
        force, tunes = _take_flag(theirs, _FORCE), _take_flag(theirs, _TUNE)
        inductor = torch._TorchCompileInductorWrapper(mode, theirs, None)  # type: ignore[no-untyped-call]

        def setting(name: str) -> Any:
            return inductor.config.get(name, getattr(inductor_config, name, None))

        if tunes is None:
            tunes = setting("max_autotune") or setting("max_autotune_gemm")
        _guard_scope()
        with tune() if tunes else nullcontext():
            kinds = kinds_of_products(graph, bool(force))
            attention.replace_attention(graph, bool(force))
            inductor.config[_HOOK] = ProductPass(kinds, scope.state, setting(_HOOK))
            # Without this, only the later of Inductor's two caches serves a graph that calls our functions.
            if isinstance(cacheable := setting("unsafe_marked_cacheable_functions"), dict):
                ours = {f"{each.__module__}.{each.__name__}": _version() for each in attention.REPLACEMENTS}
                inductor.config["unsafe_marked_cacheable_functions"] = cacheable | ours
            compiled: Callable[..., Any] = inductor(graph, inputs)
        return _tuning(compiled) if tunes else compiled

    def reset(self) -> None:
        """`torch.compiler.reset()` calls this."""
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


backend = Backend()


class ProductPass(CustomGraphPass):
    """Runs after the user's own pass, if there is one."""

    def __init__(self, kinds: frozenset[Kind], state: str, earlier: Callable[[Graph], None] | None) -> None:
        self.kinds, self.state, self.earlier = kinds, state, earlier

    def __call__(self, graph: Graph) -> None:
        if self.earlier is not None:
            self.earlier(graph)
        replace_products(graph, self.kinds, self.state)

    def uuid(self) -> object:
        """Part of the key of Inductor's caches. None turns them off, as a pass with no id of its own does."""
        earlier = self.earlier.uuid() if isinstance(self.earlier, CustomGraphPass) else None
        if self.earlier is not None and earlier is None:
            return None
        return _version(), sorted(map(str, self.kinds)), self.state, earlier


def _version() -> str:
    return get_hash_for_files(_SOURCES).hex()


def _take_flag(options: dict[str, Any], name: str) -> bool | None:
    value = options.pop(name, None)
    if not isinstance(value, bool | None):
        raise TypeError(f"options[{name!r}] is {value!r}; expected True or False")
    return value


def _guard_scope() -> None:
    """The open `with` blocks are written into the graphs, so other blocks need another compilation."""
    if TracingContext.try_get() is None:
        return
    module = InstructionTranslator.current_tx().import_source(type(scope).__module__)
    install_guard(AttrSource(AttrSource(module, "scope"), "state").make_guard(GuardBuilder.CONSTANT_MATCH))


def _tuning(compiled: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        with tune():
            return compiled(*arguments)

    run._boxed_call = getattr(compiled, "_boxed_call", False)  # type: ignore[attr-defined]
    return run
