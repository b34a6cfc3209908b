"""`flex_attention`: torch's signature in front of `attention`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _core
from ._attention import attend
from ._attention_operator import Settings, Tensors
from ._block_table import trace_with
from ._dispatch import check_tensor, unobserved
from ._trace import trace

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: "BlockMask | None" = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: Any = None,
) -> Any:
    """`torch.nn.attention.flex_attention.flex_attention`, with no need of `torch.compile`.

    Tensors that `score_mod` captures get gradients. `kernel_options` holds hints for torch's kernels, and is ignored.
    """
    with unobserved(not is_dynamo_compiling() and _core.is_direct(query, key, value)):
        for name, tensor in (("query", query), ("key", key), ("value", value)):
            check_tensor(name, tensor)
            if tensor.ndim != 4:
                raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [batch, heads, length, head size]")
        (batch, heads, queries, _), (_, kv_heads, keys, _), device = query.shape, key.shape, query.device
    if not enable_gqa and kv_heads != heads:
        raise ValueError(f"key has {kv_heads} heads; expected {heads}, or enable_gqa=True")
    if return_lse and return_aux is not None:
        raise ValueError("return_lse and return_aux are both given; expected only one of them, as torch does")

    if block_mask is None:
        mods = trace(score_mod, None, device)
    else:
        mods = trace_with(score_mod, block_mask, (batch, heads, queries, keys), device)
    settings = Settings(scale, max_scores=return_aux is not None and bool(return_aux.max_scores))
    out, lse, max_scores = attend(Tensors(query, key, value), settings, mods, return_lse or return_aux is not None)
    if return_aux is not None:
        from torch.nn.attention.flex_attention import AuxOutput

        return out, AuxOutput(lse if return_aux.lse else None, max_scores if return_aux.max_scores else None)
    return (out, lse) if return_lse else out
