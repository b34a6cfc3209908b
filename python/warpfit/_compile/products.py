"""Puts `linear` in place of the matrix products in a graph that Inductor is about to lower."""

from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import _core
from .._dispatch import library
from .._linear_operator import out_shape
from .._scope import entered, scope
from .eligibility import Kind
from .epilogue import Product, arguments_of, plain_product, value_of, with_epilogue

aten = torch.ops.aten


def _allocate(x: Tensor, weight: Tensor, _: Any, residual: Tensor | None, __: Any, gated: bool, ___: str) -> Tensor:
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    return x.new_empty(out_shape(x, weight, gated), dtype=dtype)


def _run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gated: bool,
    state: str,
) -> Tensor:
    if state != scope.state:  # A backward pass runs on autograd's thread.
        with entered(state):
            return _run(x, weight, bias, residual, activation, gated, state)
    out = _core.try_linear(_unrecorded, x, None, weight, None, bias, residual, activation, gated, None)
    if out is None:
        out = _allocate(x, weight, bias, residual, activation, gated, state)
        _core.linear_into(out, None, x, None, weight, None, bias, residual, activation, gated, None)
    return out


def _unrecorded(*arguments: Any) -> Tensor:
    """The graph has its own backward pass."""
    out: Tensor = arguments[-1][0]
    return out


# `warpfit::linear` has twice the arguments and gives a list, which would make a compiled call slower than cuBLAS's.
library.define(  # type: ignore[no-untyped-call]
    "compiled_linear(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation, bool gated, str state)"
    " -> Tensor",
    tags=(torch.Tag.needs_fixed_stride_order,),
)
library.impl("compiled_linear", _run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("warpfit::compiled_linear", _allocate, lib=library)


def replace_products(graph: Graph, kinds: frozenset[Kind], state: str) -> None:
    # A fused call reads its operands later than the product did, so nothing may write in between.
    first_write = next(filter(_writes, graph.nodes), None)
    replaced: set[Node] = set()
    for node in list(graph.nodes):
        if node in replaced or (plain := plain_product(node)) is None:
            continue
        if Kind(value_of(node).device, value_of(node).dtype) not in kinds:
            continue
        product = with_epilogue(plain)
        if first_write is not None and first_write < product.result:
            product = plain
        with graph.inserting_before(product.result):
            product.result.replace_all_uses_with(_emit(graph, product, state))
        replaced.update(product.steps)
        for step in reversed(product.steps):
            graph.erase_node(step)


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def _emit(graph: Graph, product: Product, state: str) -> Node:
    origin, result = product.steps[0], value_of(product.result)

    def call(target: Any, *arguments: Any, **options: Any) -> Node:
        node = graph.call_function(target, arguments, options)
        node.meta = {key: origin.meta[key] for key in ("stack_trace", "nn_module_stack") if key in origin.meta}
        with result.fake_mode, enable_python_dispatcher():
            node.meta["val"] = target(*map_arg(arguments, value_of), **options)
        return node

    def readable(matrix: Node) -> Node:
        """Only simt reads other strides, such as those of a sum's gradient, and Inductor would copy them too."""
        strides = value_of(matrix).stride()
        has = [any(statically_known_true(stride == wanted) for stride in strides) for wanted in (0, 1)]
        return (
            matrix if has == [False, True] else call(aten.clone.default, matrix, memory_format=torch.contiguous_format)
        )

    def transposed(matrix: Node) -> Node:
        is_transposed = matrix.target is aten.permute.default and list(arguments_of(matrix)[1]) == [1, 0]
        return matrix.all_input_nodes[0] if is_transposed else call(aten.permute.default, matrix, [1, 0])

    def joined(parts: list[Node]) -> Node:
        return parts[0] if len(parts) == 1 else call(aten.cat.default, parts)

    weight = readable(joined([transposed(each) for each in product.columns]))
    bias = joined(product.bias) if product.bias else None
    residual = product.residual and call(aten.reshape.default, product.residual, [-1, result.shape[-1]])
    operands = readable(product.x), weight, bias, residual
    out = call(torch.ops.warpfit.compiled_linear.default, *operands, product.activation, product.gated, state)
    return out if product.sizes is None else call(aten.reshape.default, out, [*product.sizes, result.shape[-1]])
