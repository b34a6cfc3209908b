"""Follows a product through the graph, and gathers what one `linear` call can do of the steps after it."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .._dispatch import FLOAT_DTYPES
from .activations import activation_of

aten = torch.ops.aten

_VIEWS = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)
# Joining two weights copies them, which pays once there are this many rows for each of their columns.
_ROWS_TO_JOIN = 2


@dataclass
class Product:
    """activation(x @ columns + bias) + residual. A gate's weight and bias may come in two parts."""

    x: Node
    columns: list[Node]
    bias: list[Node]
    steps: list[Node]  # All that it stands for, each after those that it reads.
    sizes: list[Any] | None = None  # The leading axes of the result, if they are not x's rows.
    activation: str | None = None
    gated: bool = False
    residual: Node | None = None

    @property
    def result(self) -> Node:
        return self.steps[-1]

    def absorb(self, *steps: Node) -> None:
        self.steps += steps


def value_of(node: Node) -> FakeTensor:
    value: FakeTensor = node.meta["val"]
    return value


def arguments_of(node: Node) -> tuple[Any, ...]:
    """Its operator's schema says what they are."""
    return node.args


def plain_product(node: Node) -> Product | None:
    if node.kwargs:
        return None
    if node.target is aten.mm.default:
        x, columns = arguments_of(node)
        return Product(x, [columns], [], [node])
    if node.target is aten.addmm.default:
        bias, x, columns = arguments_of(node)
        if _same(value_of(bias).shape, value_of(node).shape[1:]):
            return Product(x, [columns], [bias], [node])
    return None


def with_epilogue(product: Product) -> Product:
    """A step is absorbed only if nothing else reads what goes into it. So in training, where the backward pass reads
    an activation's input, that activation stays with Inductor."""
    product = replace(product, steps=list(product.steps))
    width = value_of(product.result).shape[-1]
    if not isinstance(width, int) or width == 0:
        return product
    _absorb_bias(product)
    if not _absorb_gate(product) and (found := activation_of(product.result)) and _is_dense(found[1][-1]):
        product.activation = found[0]
        product.absorb(*found[1])
        _absorb_second_product(product)
    _absorb_views(product)
    if (addend := _addend(product)) and _is_residual(addend, product.result):
        product.residual = addend
        product.absorb(*product.result.users)
    return product


def _same(first: Any, second: Any) -> bool:
    return statically_known_true(sym_eq(tuple(first), tuple(second)))


def _is_dense(node: Node) -> bool:
    """Whether it is known to be contiguous, with no new guard."""
    value, expected = value_of(node), 1
    for size, stride in zip(reversed(value.shape), reversed(value.stride()), strict=True):
        if not statically_known_true(size == 1) and not statically_known_true(stride == expected):
            return False
        expected = expected * size
    return True


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _absorb_views(product: Product) -> None:
    """Those that keep the rows as they are, and the copy that dropout leaves in evaluation."""
    while (user := _only_user(product.result)) and user.target in (*_VIEWS, aten.clone.default):
        if not _same(value_of(user).shape[-1:], value_of(product.result).shape[-1:]) or not _is_dense(user):
            return
        if user.target in _VIEWS:
            product.sizes = list(arguments_of(user)[1][:-1])
        product.absorb(user)


def _other_operand(node: Node, target: object) -> Node | None:
    """The tensor that meets `node` in its only use, if that is such an operation and has a dense result."""
    user = _only_user(node)
    if user is None or user.target is not target or user.kwargs or not _is_dense(user):
        return None
    other = next((each for each in user.all_input_nodes if each is not node), None)
    if other is None or not isinstance(other.meta.get("val"), Tensor):
        return None
    return other if value_of(other).device == value_of(node).device else None


def _addend(product: Product) -> Node | None:
    return _other_operand(product.result, aten.add.Tensor)


def _is_residual(addend: Node, result: Node) -> bool:
    value = value_of(addend)
    return value.dtype in FLOAT_DTYPES and _same(value.shape, value_of(result).shape) and _is_dense(addend)


def _absorb_bias(product: Product) -> None:
    """torch adds it apart when x cannot be viewed as a matrix, and so do models that write `x @ weight + bias`."""
    _absorb_views(product)
    if product.bias or (addend := _addend(product)) is None:
        return
    bias, result = value_of(addend), value_of(product.result)
    if bias.dtype == result.dtype and _same(bias.shape, result.shape[-1:]):
        product.bias = [addend]
        product.absorb(*product.result.users)
        _absorb_views(product)


def _halves(node: Node) -> list[Node] | None:
    """The steps that cut its last axis in two, ending with the first half and the second."""
    *leading, width = value_of(node).shape
    if (split := _only_user(node)) and split.target in (aten.split.Tensor, aten.split_with_sizes.default):
        parts = {user.args[1]: user for user in split.users if user.target is operator.getitem}
        steps, first, second = [split], parts.get(0), parts.get(1)
    else:
        slices = [user for user in node.users if user.target is aten.slice.Tensor and len(user.args) == 4]
        parts = {user.args[2]: user for user in slices}
        steps, first, second = [], parts.get(0), parts.get(width // 2)
    if first is None or second is None or width % 2 != 0 or len((split or node).users) != 2:
        return None
    are_halves = all(_same(value_of(half).shape, (*leading, width // 2)) for half in (first, second))
    return [*steps, first, second] if are_halves else None


def _absorb_gate(product: Product) -> bool:
    if (steps := _halves(product.result)) is None:
        return False
    first, second = steps[-2:]
    name, activating = activation_of(first) or (None, [])
    if name is None or _other_operand(activating[-1], aten.mul.Tensor) is not second or len(second.users) != 1:
        return False
    product.activation, product.gated = name, True
    product.absorb(*steps, *activating, *second.users)
    return True


def _absorb_second_product(product: Product) -> None:
    """activation(x @ gate) * (x @ up), as Llama writes it."""
    rows, depth = value_of(product.x).shape
    factor = _other_operand(product.result, aten.mul.Tensor)
    if factor is None or len(factor.users) != 1 or not statically_known_true(rows >= _ROWS_TO_JOIN * depth):
        return
    source = arguments_of(factor)[0] if factor.target in _VIEWS else factor
    up = plain_product(source)
    if (
        up is None
        or len(source.users) != 1
        or len(up.bias) != len(product.bias)
        or not _is_same_matrix(up.x, product.x)
    ):
        return
    if _same(value_of(factor).shape, value_of(product.result).shape):
        product.columns, product.bias = product.columns + up.columns, product.bias + up.bias
        product.gated = True
        product.absorb(*dict.fromkeys((source, factor)), *factor.users)


def _is_same_matrix(first: Node, second: Node) -> bool:
    """Each layer that reads a tensor views it, and under autocast casts it, for itself."""
    while first is not second:
        if first.target is not second.target or first.target not in (
            *_VIEWS,
            torch.ops.prims.convert_element_type.default,
        ):
            return False
        if value_of(first).dtype != value_of(second).dtype or not _same(value_of(first).shape, value_of(second).shape):
            return False
        first, second = arguments_of(first)[0], arguments_of(second)[0]
    return True
