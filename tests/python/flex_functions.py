"""Masks and score functions as people write them for torch's flex attention, and their dense values."""

import torch
from torch.nn.attention.flex_attention import and_masks, noop_mask, or_masks

BATCH, HEADS, LENGTH = 2, 4, 150
PREFIX = torch.tensor([20, 77])
DOCUMENT = torch.repeat_interleave(torch.tensor([3, 1, 2, 0], dtype=torch.int32), torch.tensor([64, 1, 50, 35]))


def causal(b, h, q_idx, kv_idx):
    return q_idx >= kv_idx


def neighbourhood(b, h, q_idx, kv_idx):
    width, height, reach = 15, 10, 2
    x = (q_idx % width).clamp(reach, width - 1 - reach)
    y = torch.clamp(q_idx // width, min=reach, max=height - 1 - reach)
    return ((x - kv_idx % width).abs() <= reach) & (torch.abs(y - kv_idx // width) <= reach)


def dilated_window(b, h, q_idx, kv_idx):
    distance = torch.abs(q_idx - kv_idx)
    return torch.logical_and(distance <= 40, (q_idx - kv_idx) % 3 == 0)


def block_diffusion(b, h, q_idx, kv_idx):
    half, block = LENGTH // 2, 5
    clean_q, clean_kv = q_idx >= half, kv_idx >= half
    block_q = torch.where(clean_q == 1, (q_idx - half) // block, q_idx // block)
    block_kv = torch.where(clean_kv == 1, (kv_idx - half) // block, kv_idx // block)
    diagonal = (block_q == block_kv) & (clean_q == clean_kv)
    return diagonal | ((block_q > block_kv) & clean_kv & ~clean_q) | ((block_q >= block_kv) & clean_kv & clean_q)


def masks_on(device):
    prefix, document = PREFIX.to(device), DOCUMENT.to(device)
    return {
        "none": noop_mask,
        "causal": causal,
        "prefix_lm": or_masks(lambda b, h, q_idx, kv_idx: kv_idx < prefix[b], causal),
        "documents": and_masks(lambda b, h, q_idx, kv_idx: document[q_idx] == document[kv_idx], causal),
        "neighbourhood": neighbourhood,
        "dilated_window": dilated_window,
        "block_diffusion": block_diffusion,
        "empty_rows": lambda b, h, q_idx, kv_idx: q_idx - 20 * h > kv_idx,
    }


MASKS = masks_on("cpu")

SCORE_MODS = {
    "alibi": lambda score, b, h, q_idx, kv_idx: score + torch.exp2(-((h + 1) * 8.0 / HEADS)) * (kv_idx - q_idx),
    "soft_cap": lambda score, b, h, q_idx, kv_idx: 1.5 * torch.tanh(score / 1.5),
    "masking": lambda score, b, h, q_idx, kv_idx: torch.where(q_idx >= kv_idx, score, -float("inf")),
}


def indices(*sizes, device="cpu"):
    """Batch, head, query and key, which broadcast to the four sizes."""
    return torch.meshgrid(*[torch.arange(size, device=device) for size in sizes], indexing="ij")


def dense_attention(q, k, v, score_mod=None, mask_mod=None):
    """The output and the log-sum-exp in float64, by running the functions on whole tensors."""
    k, v = [x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v)]
    scores = q.double() @ k.mT / q.shape[-1] ** 0.5
    at = indices(*scores.shape, device=scores.device)
    if score_mod is not None:
        scores = score_mod(scores, *at)
    if mask_mod is not None:
        scores = scores.masked_fill(~mask_mod(*at), -torch.inf)
    empty = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    return (scores.softmax(-1) * ~empty) @ v, scores.logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)
