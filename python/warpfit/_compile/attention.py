"""Puts our attention in place of torch's, in Dynamo's graph."""

import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node, map_arg
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._attention_operator import Tensors
from .._dispatch import cast
from .._explain import explain, features
from .._flex import flex_attention
from .._torch_attention import scaled_dot_product_attention
from .._traced import Traced
from .eligibility import Kind, calls_in, example_of, leave_alone, why_no_faster, why_not_served

_BLOCK_OF_NO_MASK = 1 << 30  # torch gives a call with no block mask one such block.
_USUAL_LENGTH = 1024
_FAST_PATHS = (torch._transformer_encoder_layer_fwd, torch._native_multi_head_attention)
_FAST_PATH_REASON = "torch's fast path is one operator; torch.backends.mha.set_fastpath_enabled(False) opens it"


def sdpa(
    query: Tensor, key: Tensor, value: Tensor, *others: Any, dtype: torch.dtype, order: Sequence[int], **options: Any
) -> Tensor:
    """`dtype` and `order` are those of torch's result."""
    query, key, value = (cast(each, dtype) for each in (query, key, value))
    return _laid_out(scaled_dot_product_attention(query, key, value, *others, **options), order)


def flex(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
    *,
    dtype: torch.dtype,
    order: Sequence[int],
) -> tuple[Tensor, ...]:
    """Takes and gives what torch's higher-order operator does, whose statistics are in base 2."""
    if kernel_options.get("BACKEND", "AUTO") != "AUTO":
        raise ValueError(f"its kernel_options ask for torch's {kernel_options['BACKEND']} kernels")
    *_, q_block, kv_block, mask_mod = block_mask
    mask = None
    if q_block != _BLOCK_OF_NO_MASK:
        lists, sizes = block_mask[2:10], (q_block, kv_block)
        mask = BlockMask(block_mask[:2], *lists, sizes, _closed_over(mask_mod, mask_captures))  # type: ignore[call-arg]
    query, key, value = (cast(each, dtype) for each in (query, key, value))
    arguments = query, key, value, _closed_over(score_mod, score_captures), mask, scale, True
    if kernel_options.get("OUTPUT_MAX"):
        from torch.nn.attention.flex_attention import AuxRequest

        out, (lse, max_scores) = flex_attention(*arguments, return_aux=AuxRequest(lse=True, max_scores=True))
    else:
        out, lse = flex_attention(*arguments, return_lse=True)
        max_scores = torch.zeros_like(lse)
    return _laid_out(out, order), lse / math.log(2), max_scores / math.log(2)


def multihead(*arguments: Any, dtype: torch.dtype, order: Sequence[int], **options: Any) -> Any:
    """Dynamo does not look inside torch's function, so this runs its code with one global replaced."""
    del dtype, order  # The function's last step decides them.
    stock: Any = functional.multi_head_attention_forward
    names = stock.__globals__ | {"scaled_dot_product_attention": scaled_dot_product_attention}
    names[stock.__name__] = FunctionType(stock.__code__, names, stock.__name__, stock.__defaults__)
    return names[stock.__name__](*arguments, **options)


REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    sdpa: functional.scaled_dot_product_attention,
    multihead: functional.multi_head_attention_forward,
    flex: torch.ops.higher_order.flex_attention,
}


def _closed_over(function: Callable[..., Any], captures: Sequence[Any]) -> Callable[..., Any]:
    values = [Traced("integer", (), each) if isinstance(each, torch.SymInt) else each for each in captures]
    return lambda *arguments: function(*arguments, *values)


def _laid_out(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """With its axes in that order in memory, since the graph may go on to take a view that needs it."""
    return tensor.permute(*order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def replace_attention(graph: GraphModule, force: bool) -> None:
    for node in calls_in(graph):
        if node.target in _FAST_PATHS:
            leave_alone(node, _FAST_PATH_REASON)
        for ours, theirs in REPLACEMENTS.items():
            if node.target is theirs and (reason := _replace(node, ours, force)):
                leave_alone(node, reason)


class _Trial(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes the call that a replacement comes down to."""

    tensors: Tensors | None = None

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.warpfit.attention.default:
            self.tensors = Tensors(*args[: len(Tensors._fields)])
        return function(*args, **(kwargs or {}))


def _replace(node: Node, ours: Callable[..., Any], force: bool) -> str | None:
    """Gives the reason if it does not."""
    module = node.graph.owning_module
    arguments: Any
    options: Any
    arguments, options = map_arg(
        (node.args, node.kwargs),
        lambda each: getattr(module, str(each.target)) if each.op == "get_attr" else example_of(each),
    )
    result = tree_leaves(example_of(node))[0]
    if any(isinstance(each, Tensor) and not _is_plain(each) for each in (result, *arguments, *options.values())):
        return "it has a tensor subclass, a nested tensor or a torch.func transform"
    if reason := why_not_served(Kind(result.device, result.dtype), force):
        return reason
    added = {"dtype": result.dtype, "order": sorted(range(result.dim()), key=lambda axis: -_hint(result.stride(axis)))}
    try:
        with result.fake_mode, enable_python_dispatcher(), torch.no_grad(), _Trial() as trial:  # type: ignore[no-untyped-call]
            ours(*arguments, **options, **added)
        if trial.tensors is None:
            return "it computes the attention weights itself; pass need_weights=False"
        if not force and (reason := _why_slower(trial.tensors, result.requires_grad)):
            return reason
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        return str(error).partition("\n")[0]
    node.target, node.kwargs = ours, {**node.kwargs, **added}
    module.recompile()
    return None


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) is FakeTensor
        and not tensor.is_nested
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _hint(size: int | torch.SymInt) -> int:
    """Its value in the call that is being traced, without a guard on it."""
    return size if isinstance(size, int) else size.node.hint or _USUAL_LENGTH


def _why_slower(call: Tensors, trains: bool) -> str | None:
    """By the plan of the last pass. Lengths choose among a family's kernels, and hardly among the families."""
    q = call.q
    is_additive = call.mask is not None and call.mask.is_floating_point()
    if is_additive and "wgmma" in features(q.device):
        return "with an additive mask torch's cuDNN kernel is faster on this GPU; a boolean one runs on ours"
    width = max(_hint(q.shape[-1]), _hint(call.v.shape[-1]))
    shape: dict[str, Any] = {"heads": 8, "seq": _USUAL_LENGTH, "head_dim": width, "dtype": q.dtype}
    return why_no_faster(explain("attention", gpu=str(q.device), backward=trains, **shape)["plans"][0])
