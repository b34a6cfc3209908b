"""The loss of transformers' causal language models, whose own makes several float32 copies of the logits."""

import sys
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from .._cross_entropy import cross_entropy
from .._dispatch import FLOAT_DTYPES, is_direct
from .job import Job
from .modules import fingerprint, is_transformed

_LOSSES = "transformers.loss.loss_utils"
_STOCK_CODE = {"ForCausalLMLoss": "2c102755279c", "fixed_cross_entropy": "94473b3881da"}


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **kwargs: Any,
) -> Any:
    # A compiler fuses the stock one, and sharded logits need it.
    if not is_direct(logits) or logits.dtype not in FLOAT_DTYPES or is_transformed():
        stock = sys.modules[_LOSSES].ForCausalLMLoss
        return stock(logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **kwargs)
    if shift_labels is None:
        shift_labels = pad(labels[..., 1:], (0, 1), value=ignore_index)
    rows = logits.reshape(-1, vocab_size), shift_labels.flatten().to(logits.device)
    if num_items_in_batch is None:
        return cross_entropy(*rows, ignore_index=ignore_index)
    count = num_items_in_batch.to(logits.device) if isinstance(num_items_in_batch, Tensor) else num_items_in_batch
    return cross_entropy(*rows, ignore_index=ignore_index, reduction="sum") / count


def rewrite(job: Job) -> None:
    losses = sys.modules.get(_LOSSES)
    if losses is None or any(fingerprint(getattr(losses, name, None)) != code for name, code in _STOCK_CODE.items()):
        return
    for _, module in job.modules():
        state = vars(module)
        # As in transformers, a model whose name does not tell its task, such as GPT-2, is taken to be causal.
        default = losses.ForCausalLMLoss if "loss_type" in state and "lm_head" in module._modules else None
        if (
            "_loss_function" in state
            or losses.LOSS_MAPPING.get(state.get("loss_type"), default) is not losses.ForCausalLMLoss
        ):
            continue
        if job.why_not_here(next(module.parameters())) is None:
            state["_loss_function"] = causal_lm_loss
