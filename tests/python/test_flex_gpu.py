"""Generated functions, tile maps and block masks in the compiled kernels."""

import pytest
import torch
from torch.nn.attention import flex_attention as torch_flex

import warpfit
from flex_functions import BATCH, HEADS, LENGTH, MASKS, SCORE_MODS, causal, dense_attention, indices, masks_on

pytestmark = pytest.mark.gpu
MAKERS = {"ours": warpfit.create_block_mask, "torch": torch_flex.create_block_mask}


def inputs(length=LENGTH, keys=None, dtype=torch.float16, grad=False):
    sizes = length, keys or length, keys or length
    return [torch.randn(BATCH, HEADS, size, 64, dtype=dtype, device="cuda", requires_grad=grad) for size in sizes]


def assert_near(ours, expected, dtype=torch.float16):
    """Within a few roundings of the largest value, far less than one wrong pair does to a short row."""
    limit = 4 * torch.finfo(dtype).eps * expected[expected.isfinite()].abs().max().item()
    torch.testing.assert_close(ours.double(), expected.double(), rtol=0, atol=limit)


def assert_attends(ours, qkv, score_mod=None, mask_mod=None, leaves=()):
    expected = dense_attention(*qkv, score_mod, mask_mod)[0]
    assert_near(ours, expected, ours.dtype)
    if ours.requires_grad:
        weights = torch.randn_like(ours)
        gradients = [torch.autograd.grad(out, [*qkv, *leaves], weights.to(out.dtype)) for out in (ours, expected)]
        for our_gradient, their_gradient in zip(*gradients, strict=True):
            assert_near(our_gradient, their_gradient, ours.dtype)


def problem():
    (entry,) = [entry for entry in warpfit.report().entries if entry.op == "attention"]
    return entry.problem


@pytest.mark.parametrize(("maker", "block"), [("ours", 128), ("torch", 16)])
@pytest.mark.parametrize("name", MASKS)
def test_masks_agree_with_float64(name, maker, block):
    qkv, mask_mod = inputs(grad=True), masks_on("cuda")[name]
    mask = MAKERS[maker](mask_mod, BATCH, HEADS, LENGTH, LENGTH, "cuda", block)
    assert_attends(warpfit.flex_attention(*qkv, block_mask=mask), qkv, None, mask_mod)


@pytest.mark.parametrize(
    ("name", "dtype"), [("alibi", torch.float16), ("soft_cap", torch.bfloat16), ("masking", torch.float16)]
)
def test_score_functions_agree_with_float64(name, dtype):
    qkv = inputs(dtype=dtype, grad=True)
    assert_attends(warpfit.flex_attention(*qkv, SCORE_MODS[name]), qkv, SCORE_MODS[name])


def test_captured_tensors_get_gradients():
    qkv = inputs(300, grad=True)
    relative = torch.randn(HEADS, 33, device="cuda", requires_grad=True)
    per_key = torch.randn(BATCH, 300, device="cuda", requires_grad=True)
    gain = torch.tensor(0.8, requires_grad=True)

    def learned(score, b, h, q_idx, kv_idx):
        return 9 * torch.tanh(score * gain / 7) + relative[h, (q_idx - kv_idx).clamp(-16, 16)] + per_key[b, kv_idx]

    assert_attends(warpfit.flex_attention(*qkv, learned), qkv, learned, None, [relative, per_key, gain])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x / (i + 0.5) + (x / 3).exp() + (x / 2).exp2() + x.sigmoid() + x.tanh(),
        lambda x, i: (x.abs() + 1).log() + (i * i + 1).log2() + (x * x + 1).sqrt() + (x + i).sin() + (i * 99.0).cos(),
        lambda x, i: x**2 + x**3 / 9 + (x.abs() + 1) ** -1.5 + (x + 9) ** 0,
        lambda x, i: x + i // 7 + i % 7 + torch.div(i, 5, rounding_mode="trunc") + i.fmod(5) + i // -3 + i % -3,
        lambda x, i: x + (i * 2**40 + 5) // 2**39 + (i << 35) % 11 + (i / 3).floor() + (i.abs() + 1).log2().long(),
    ],
)
def test_quick_forms_of_functions_mean_the_same(function):
    """With one key, the log-sum-exp is the modified score."""
    q, k, v = inputs(200, 1)
    lse = warpfit.flex_attention(q, k, v, lambda x, b, h, i, j: function(x, i - j - 100), return_lse=True)[1]
    scores = (q.double() @ k.double().mT / 8)[..., 0]
    expected = function(scores, torch.arange(200, device="cuda") - 100)
    torch.testing.assert_close(lse.double(), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("maker", MAKERS)
def test_a_band_and_a_soft_cap_run_as_the_flags_do(maker):
    qkv = inputs(1000)
    mask = MAKERS[maker](lambda b, h, q, k: (q >= k) & (q - k <= 200), None, None, 1000, 1000, "cuda")
    with torch.device("cuda"):
        ours = warpfit.flex_attention(*qkv, lambda x, b, h, q, k: 5 * torch.tanh(x / 5), mask)
    assert torch.equal(ours, warpfit.attention(*qkv, window=(200, 0), softcap=5.0))
    assert "_mod" not in problem()


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("maker", MAKERS)
def test_the_lists_count_once_they_or_the_function_change(maker, inference):
    with torch.inference_mode(inference):
        qkv, reach = inputs(384), [0]
        mask = MAKERS[maker](lambda b, h, q, k: q + reach[0] >= k, None, None, 384, 384, "cuda")
        assert_attends(warpfit.flex_attention(*qkv, block_mask=mask), qkv, None, causal)
        reach[0] = 500
        by_blocks = warpfit.flex_attention(*qkv, block_mask=mask)
        assert_attends(by_blocks, qkv, None, lambda b, h, q, k: q // 128 >= k // 128)
        reach[0] = 0
        mask.full_kv_num_blocks.zero_()
        edited = warpfit.flex_attention(*qkv, block_mask=mask)
        assert_attends(edited, qkv, None, lambda b, h, q, k: (q >= k) & (q // 128 == k // 128))


def test_the_lists_of_one_head_stand_for_all():
    qkv = inputs(256)
    mask = warpfit.create_block_mask(lambda b, h, q, k: q + 200 * h >= k, None, None, 256, 256, "cuda")
    ours = warpfit.flex_attention(*qkv, block_mask=mask)
    assert_attends(ours, qkv, None, lambda b, h, q, k: (q + 200 * h >= k) & (q // 128 >= k // 128))


def test_a_graph_reads_lists_that_were_written_before_its_capture():
    qkv = inputs(384)
    mask = warpfit.create_block_mask(causal, None, None, 384, 384, "cuda")
    mask.kv_indices.add_(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = warpfit.flex_attention(*qkv, block_mask=mask)
    mask.full_kv_num_blocks.zero_()
    graph.replay()
    assert_attends(out, qkv, None, lambda b, h, q, k: (q >= k) & (q // 128 == k // 128))


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("name", ["causal", "documents"])
def test_a_warm_call_waits_for_nothing(name, maker):
    qkv, gain = inputs(grad=True), torch.tensor(0.5)
    mask = MAKERS[maker](masks_on("cuda")[name], None, None, LENGTH, LENGTH, "cuda")

    def step():
        out = warpfit.flex_attention(*qkv, lambda x, b, h, q, k: x * gain, mask)
        out.sum().backward()
        return out

    first = step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(first, second)


def test_numbers_on_the_cpu_and_tensors_made_on_an_arguments_device():
    qkv, window, slopes = inputs(), torch.tensor(40), torch.linspace(0, 0.1, HEADS)

    def score_mod(score, b, h, q, k):
        return torch.where(
            (q - k).abs() < window, score + slopes.to(h.device)[h] * k, torch.tensor(-9.0, device=q.device)
        )

    assert_attends(warpfit.flex_attention(*qkv, score_mod), qkv, score_mod)


def test_a_long_sequence_of_documents_agrees_with_each_document_alone():
    length, size = 131072, 1000
    q, k, v = [torch.randn(1, 1, length, 64, dtype=torch.float16, device="cuda") for _ in range(3)]
    ids = torch.arange(length, device="cuda") // size * 37 % 131
    out = warpfit.attention(q, k, v, mask_mod=lambda b, h, i, j: (ids[i] == ids[j]) & (i >= j))
    for first in (1000, 64000, 130000):
        part = [x[:, :, first : first + size] for x in (q, k, v)]
        assert_attends(out[:, :, first : first + size], part, None, causal)


def test_a_mask_too_large_to_keep_as_bits_is_evaluated_in_the_kernel():
    length, size = 12288, 700
    qkv = [torch.randn(1, 1, length, 64, dtype=torch.float16, device="cuda", requires_grad=True) for _ in range(3)]
    ids = torch.arange(length, device="cuda") // size

    def mask_mod(b, h, i, j):
        return (ids[i] == ids[j]) & (i >= j)

    mask = torch_flex.create_block_mask(mask_mod, None, None, length, length, "cuda", (96, 80))
    out = warpfit.flex_attention(*qkv, block_mask=mask)
    assert "as bits" not in problem()
    assert_attends(out, qkv, None, mask_mod)


def test_a_boolean_mask_of_any_layout():
    qkv = inputs(512)
    _, h, i, j = indices(1, HEADS, 512, 512, device="cuda")
    keep = ((i // 128 == j // 128) | ((i == 300 + h) & (j == 77))) & ((i != 130) | (j != 255))
    for mask in (keep, keep.mT.contiguous().mT, keep[:, :1, 300:301]):
        dense = mask.expand(1, HEADS, 512, 512)
        assert_attends(warpfit.attention(*qkv, mask=mask), qkv, None, lambda *_, dense=dense: dense)


def test_deterministic_gradients_are_asked_for_in_either_way():
    qkv = inputs(grad=True)
    warpfit.attention(*qkv, deterministic=True).sum().backward()
    torch.use_deterministic_algorithms(True)
    try:
        warpfit.attention(*qkv).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    (entry,) = [entry for entry in warpfit.report().entries if entry.op == "attention_backward"]
    assert ("deterministic" in entry.problem, entry.calls) == (True, 2)


def test_compiles_as_one_graph():
    qkv, mask_mod = inputs(grad=True), masks_on("cuda")["documents"]
    mask = warpfit.create_block_mask(mask_mod, None, None, LENGTH, LENGTH, "cuda")
    layer = torch.compile(
        lambda *qkv: warpfit.flex_attention(*qkv, SCORE_MODS["alibi"], mask), fullgraph=True, backend="aot_eager"
    )
    assert_attends(layer(*qkv), qkv, SCORE_MODS["alibi"], mask_mod)
