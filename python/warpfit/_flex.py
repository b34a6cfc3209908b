"""`flex_attention`: torch's signature in front of `attention`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ._attention import attend
from ._attention_operator import Settings, Tensors
from ._block_table import trace_with
from ._dispatch import check_tensor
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
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        check_tensor(name, tensor)
        if tensor.dim() != 4:
            raise ValueError(f"{name} has shape {list(tensor.shape)}; expected [batch, heads, length, head size]")
    if not enable_gqa and key.shape[1] != query.shape[1]:
        raise ValueError(f"key has {key.shape[1]} heads; expected {query.shape[1]}, or enable_gqa=True")
    if return_lse and return_aux is not None:
        raise ValueError("return_lse and return_aux are both given; expected only one of them, as torch does")

    mods = trace(score_mod, None, query.device) if block_mask is None else trace_with(score_mod, block_mask, query, key)
    settings = Settings(scale, max_scores=return_aux is not None and bool(return_aux.max_scores))
    out, lse, max_scores = attend(Tensors(query, key, value), settings, mods, return_lse or return_aux is not None)
    if return_aux is not None:
        from torch.nn.attention.flex_attention import AuxOutput

        return out, AuxOutput(lse if return_aux.lse else None, max_scores if return_aux.max_scores else None)
    return (out, lse) if return_lse else out
