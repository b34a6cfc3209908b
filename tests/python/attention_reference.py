"""Attention from its definition, in PyTorch. In float64 it is the reference, and in another dtype the yardstick."""

import math

import numpy as np
import torch


def philox(counter, key):
    """Philox4x32-10, on arrays."""
    (a, b, c, d), (low, high), mask = [np.asarray(word, np.uint64) for word in counter], key, np.uint64(2**32 - 1)
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = second >> 32 ^ b ^ np.uint64(low), second & mask, first >> 32 ^ d ^ np.uint64(high), first & mask
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


def kept(state, probability, batch, shape):
    """The pairs of one sequence that dropout keeps, as docs/attention.md defines them."""
    seed, offset = (word % 2**64 for word in state.tolist())
    key = [int(word) for word in philox((offset % 2**32, offset >> 32, 0, 0), (seed % 2**32, seed >> 32))[:2]]
    head, i, j = np.indices(shape)
    words = philox((j & ~8, i & ~8, head, np.full(shape, batch)), key)
    return torch.from_numpy(np.choose(i // 8 % 2 * 2 + j // 8 % 2, words) >= int(np.float32(probability) * 2.0**32))


def one_sequence(q, k, v, batch, *, causal=None, window=None, softcap=None, sinks=None, scale=None, **more):
    """Of `[heads, length, width]`, with the options of that sequence alone."""
    k, v = [tensor.repeat_interleave(len(q) // len(k), 0) for tensor in (k, v)]
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    _, queries, keys = scores.shape
    place = torch.arange(queries, device=q.device)[:, None] + (0 if causal == "top_left" else keys - queries)
    ahead = torch.arange(keys, device=q.device) - place
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if (slopes := more.get("alibi_slopes")) is not None:
        scores = scores - (slopes[:, None, None].double() * ahead.abs()).to(q.dtype)
    left, right = [math.inf if side in (None, -1) else side for side in window or (None, None)]
    keep = (ahead >= -left) & (ahead <= (0 if causal else right))
    if (mask := more.get("mask")) is not None:
        mask = mask[..., :keys] if mask.shape[-1] > 1 else mask
        keep, scores = (keep & mask, scores) if mask.dtype == torch.bool else (keep, scores + mask.to(q.dtype))
    sink = torch.full((len(q),), -math.inf, device=q.device) if sinks is None else sinks
    scores = torch.cat(
        [scores.masked_fill(~keep, -math.inf), sink.to(q.dtype)[:, None, None].expand(-1, queries, 1)], 2
    )
    empty = (scores == -math.inf).all(2, keepdim=True)
    scores = scores.masked_fill(empty, 0)
    weights = scores.softmax(2).masked_fill(empty, 0)[..., :-1]
    if probability := more.get("dropout_p"):
        weights = weights * kept(more["dropout_state"], probability, batch, weights.shape).to(q.device)
        weights = weights / (1 - probability)
    return weights @ v, scores.logsumexp(2).masked_fill(empty[..., 0], -math.inf)


def attention(q, k, v, *, q_offsets=None, kv_offsets=None, kv_lengths=None, page_table=None, **options):
    """The result and the LSE, for the arguments of `warpfit.attention`."""
    count = len(q) if q_offsets is None else len(q_offsets) - 1

    def own(tensor, batch, offsets=None):
        if offsets is not None:
            return tensor[0, :, offsets[batch] : offsets[batch + 1]]
        return tensor[batch % len(tensor)]

    def keys(tensor, batch):
        paged = page_table is not None
        rows = tensor[page_table[batch]].transpose(0, 1).flatten(1, 2) if paged else own(tensor, batch, kv_offsets)
        return rows if kv_lengths is None else rows[:, : kv_lengths[batch]]

    results = []
    for batch in range(count):
        mine = dict(options)
        for name, rank in (("mask", 4), ("alibi_slopes", 2)):
            if mine.get(name) is not None and mine[name].dim() == rank:
                mine[name] = own(mine[name], batch)
        results.append(one_sequence(own(q, batch, q_offsets), keys(k, batch), keys(v, batch), batch, **mine))
    return [
        torch.stack(parts) if q_offsets is None else torch.cat(parts, 1)[None] for parts in zip(*results, strict=True)
    ]


def error(actual, exact):
    """The largest difference, where equal infinities agree and NaN is infinitely wrong."""
    assert actual.shape == exact.shape
    differences = torch.where(actual == exact, 0, (actual.double() - exact).abs()).nan_to_num(math.inf)
    return differences.max().item() if differences.numel() else 0.0


def assert_as_exact(actual, yardstick, exact, what=""):
    """At most twice PyTorch's error. On a few values that can be 0 by luck, so one last place is always allowed."""
    finite = exact[exact.isfinite()].abs()
    last_place = torch.finfo(actual.dtype).eps * (finite.max().item() if finite.numel() else 0)
    assert error(actual, exact) <= max(2 * error(yardstick, exact), last_place), what


def results_and_gradients(function, arguments, dtype=None):
    """Of a seeded weighting of the results. `dtype` widens the inputs, after the weights were rounded as theirs."""
    trained = [name for name, value in arguments.items() if getattr(value, "requires_grad", False)]
    leaves = {name: arguments[name].detach().to(dtype or arguments[name].dtype).requires_grad_() for name in trained}
    results = function(**(arguments | leaves))
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(each.shape, generator=generator).bfloat16().to(each) for each in results]
    gradients = torch.autograd.grad(results, list(leaves.values()), weights, materialize_grads=True) if leaves else ()
    return dict(zip(("out", "lse"), results, strict=False)) | dict(zip(trained, gradients, strict=True))


def assert_right(ours, theirs, **arguments):
    """Results and gradients, against `theirs` in float64 and in the arguments' dtype. Gives ours."""
    actual = results_and_gradients(ours, arguments)
    yardstick = results_and_gradients(theirs, arguments)
    floats = {name: value.double() for name, value in arguments.items() if name in ("q", "k", "v")}
    exact = results_and_gradients(theirs, arguments | floats, torch.float64)
    assert actual.keys() == exact.keys()
    for name, value in actual.items():
        assert_as_exact(value.detach(), yardstick[name].detach(), exact[name].detach(), name)
    return actual
