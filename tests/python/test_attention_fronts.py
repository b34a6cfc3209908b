import math
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import attention_reference as reference
import warpfit
from attention_reference import assert_right
from test_attention import FP8, leaf, offsets
from warpfit.dropin.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def our_sdpa(q, k, v, **options):
    return warpfit.scaled_dot_product_attention(q, k, v, **options)


def their_sdpa(q, k, v, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def tokens_first(q, k, v, **options):
    """The reference, in FlashAttention's layout."""
    return reference.attention(*[tensor.transpose(1, 2) for tensor in (q, k, v)], **options)[0].transpose(1, 2)


@pytest.mark.parametrize(
    ("q", "k", "v", "mask", "options"),
    [
        ((5, 8), (7, 8), (7, 3), (7,), {}),
        ((3, 5, 8), (3, 7, 8), (3, 7, 8), (3, 1, 7), {"scale": 0.5}),
        ((2, 3, 2, 8), (2, 3, 5, 8), (2, 3, 5, 8), None, {"is_causal": True}),
        ((2, 3, 5, 8), (2, 3, 2, 8), (2, 3, 2, 8), None, {"is_causal": True}),
        ((2, 6, 5, 8), (2, 2, 361, 8), (2, 2, 361, 8), (2, 1, 5, 361), {"enable_gqa": True}),
        ((2, 6, 5, 8), (2, 2, 7, 8), (2, 3, 7, 8), None, {"enable_gqa": True}),
        ((2, 3, 5, 8), (7, 8), (2, 1, 7, 8), None, {}),
        ((1, 1, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (5, 7), {}),
        ((2, 3, 2, 5, 8), (1, 3, 2, 7, 8), (2, 1, 2, 7, 4), (3, 1, 5, 7), {}),
    ],
)
def test_sdpa_agrees_with_torch(q, k, v, mask, options):
    assert_right(our_sdpa, their_sdpa, q=leaf(*q), k=leaf(*k), v=leaf(*v), attn_mask=mask and leaf(*mask), **options)


def test_inductor_forward_and_backward():
    torch.compiler.reset()
    q, k, v = leaf(2, 20, 3, 2, 8).permute(2, 0, 3, 1, 4)
    assert_right(torch.compile(our_sdpa, fullgraph=True), their_sdpa, q=q, k=k, v=v, attn_mask=torch.rand(20, 20) < 0.6)


@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (5, 2)])
def test_flash_is_bottom_right(queries, keys):
    call = {"q": leaf(2, queries, 4, 8), "k": leaf(2, keys, 2, 8), "v": leaf(2, keys, 2, 8), "causal": True}
    assert assert_right(flash_attn_func, tokens_first, **call)["out"].is_contiguous()
    _, lse, _ = flash_attn_func(**call, return_attn_probs=True)
    assert lse.shape == (2, 4, queries)
    assert (lse == math.inf).sum(2).unique().tolist() == [max(queries - keys, 0)]


@pytest.mark.parametrize("compiled", [False, True])
def test_flash_options_by_position(compiled):
    slopes, function = torch.rand(4), flash_attn_func
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_right(
        lambda q, k, v: function(q, k, v, 0.0, 0.4, False, (3, 1), 2.0, slopes, True),
        partial(tokens_first, scale=0.4, window=(3, 1), softcap=2.0, alibi_slopes=slopes),
        q=leaf(2, 9, 4, 8),
        k=leaf(2, 12, 2, 8),
        v=leaf(2, 12, 2, 8),
    )


def test_flash_fp8():
    q, k, v = torch.randn(3, 2, 9, 2, 16).to(FP8)
    scales = torch.rand(3, 2, 2) + 0.5
    out = flash_attn_func(q, k, v, q_descale=scales[0], k_descale=scales[1], v_descale=scales[2])
    exact = tokens_first(
        *[each.double() * scale[:, None, :, None] for each, scale in zip((q, k, v), scales, strict=True)]
    )
    reference.assert_as_exact(out, exact.bfloat16(), exact)


@pytest.mark.parametrize("compiled", [False, True])
def test_flash_varlen(compiled):
    starts, kv_starts, function = offsets([3, 0, 6]), offsets([5, 2, 4]), flash_attn_varlen_func
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    call = {"q": leaf(9, 4, 8), "k": leaf(11, 2, 8), "v": leaf(11, 2, 8)}
    assert_right(
        lambda q, k, v: function(q, k, v, starts, kv_starts, 6, 5, causal=True),
        lambda q, k, v: tokens_first(q[None], k[None], v[None], q_offsets=starts, kv_offsets=kv_starts, causal=True)[0],
        **call,
    )
    assert function(*call.values(), starts, kv_starts, 6, 5, return_attn_probs=True)[1].shape == (4, 9)


def test_flash_varlen_with_pages():
    q, (k, v), table = torch.randn(5, 2, 8), torch.randn(2, 4, 3, 2, 8), torch.tensor([[2, 0], [1, 3]]).int()
    out = flash_attn_varlen_func(q, k, v, offsets([2, 3]), offsets([4, 6]), 3, 6, causal=True, block_table=table)
    packing = {"q_offsets": offsets([2, 3]), "kv_lengths": [4, 6], "page_table": table}
    torch.testing.assert_close(out, tokens_first(q[None], k, v, causal=True, **packing)[0])


@pytest.mark.parametrize(
    ("shape", "where", "compiled"),
    [
        ((3, 8), {}, False),
        ((3, 8), {"cache_batch_idx": torch.tensor([2, 0], dtype=torch.int32)}, False),
        ((7, 3), {"block_table": torch.tensor([[5, 1, 3], [0, 6, -1]], dtype=torch.int32)}, False),
        ((7, 3), {"block_table": torch.tensor([[5, 1, 3], [0, 6, -1]], dtype=torch.int32)}, True),
    ],
)
def test_decoding_from_a_cache_matches_one_causal_call(shape, where, compiled):
    function = flash_attn_with_kvcache
    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    q, k, v = torch.randn(2, 6, 4, 8), torch.randn(2, 6, 2, 8), torch.randn(2, 6, 2, 8)
    caches = [torch.full((*shape, 2, 8), math.nan) for _ in "kv"]
    steps = [
        function(
            q[:, a:b], *caches, k[:, a:b], v[:, a:b], cache_seqlens=torch.tensor([a, a]).int(), causal=True, **where
        )
        for a, b in ((0, 4), (4, 6))
    ]
    expected = tokens_first(q, k, v, causal=True)
    torch.testing.assert_close(torch.cat(steps, 1), expected)
    torch.testing.assert_close(flash_attn_with_kvcache(q[:, 4:5], *caches, cache_seqlens=5, **where), expected[:, 4:5])


X = torch.ones(2, 4, 2, 8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: our_sdpa(X, X, X, attn_mask=X[0, 0, :, :2], is_causal=True), ValueError, "attn_mask is given and"),
        (lambda: our_sdpa(X, X, X, attn_mask=X[0, 0]), ValueError, r"attn_mask has shape \[2, 8\]"),
        (lambda: our_sdpa(X, X[:, :2], X[:, :2]), ValueError, "key has 2 heads.*enable_gqa"),
        (lambda: our_sdpa(X, X.repeat(2, 1, 1, 1), X), ValueError, "leading axes that broadcast"),
        (lambda: flash_attn_func(X[0], X, X), ValueError, r"q has shape \[4, 2, 8\]"),
        (
            lambda: flash_attn_func(X, X, X, 0.1, return_attn_probs=True),
            ValueError,
            "return_attn_probs.*not implemented",
        ),
        (lambda: flash_attn_func(X, X, X, attention_chunk=2), TypeError, "attention_chunk"),
        (lambda: flash_attn_with_kvcache(X, X, X, rotary_cos=X), ValueError, "rotary_cos.*not implemented"),
        (lambda: flash_attn_with_kvcache(X, X, X, cache_leftpad=X), ValueError, "cache_leftpad.*not implemented"),
        (
            lambda: flash_attn_with_kvcache(X, X, X, X, X, cache_seqlens=0, cache_batch_idx=torch.tensor([0, -1])),
            ValueError,
            "cache_batch_idx sends k outside",
        ),
        (lambda: flash_attn_with_kvcache(X, X, X, X, X), ValueError, "cache_seqlens is None"),
        (lambda: flash_attn_with_kvcache(X, X, X, X, X, cache_seqlens=1), ValueError, r"cache_seqlens is \[1, 1\]"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
