"""Attention on each GPU family against float64, and the failures that other libraries have had."""

import itertools
import math

import pytest
import torch

import attention_reference as reference
import warpfit
from attention_gpu import FAMILIES, alone, assert_ran_on, on_gpu, rehearsed, usual_dtype
from attention_reference import assert_as_exact, assert_right, results_and_gradients
from test_attention import FP8, leaf, offsets, operands, ours, random_call
from warpfit.dropin import flash_attn

pytestmark = pytest.mark.gpu
each_family = pytest.mark.parametrize("family", FAMILIES)


def call_of(**sizes):
    """Most tests share a head size, and so a kernel."""
    return on_gpu(operands(**{"width": 64, "dtype": usual_dtype()} | sizes))


def random_call_for_tensor_cores(seed):
    calls = map(random_call, itertools.count(100 * seed))
    return next(call for call in calls if call["q"].dtype in (torch.float16, usual_dtype()))


@pytest.mark.parametrize("seed", range(8))
@each_family
def test_random_combinations_are_as_exact_as_pytorch(family, seed):
    call = random_call(seed) if family == "simt" else random_call_for_tensor_cores(seed)
    with alone(family):
        assert_right(ours, reference.attention, **on_gpu(call))


@pytest.mark.parametrize(
    ("seed", "gpu"), list(enumerate(["v100", "t4", "a100", "a10", "l4", "rtx5090"] * 2 + ["b300", "rubin"], 12))
)
def test_random_combinations_in_rehearsal(seed, gpu):
    with rehearsed(gpu):
        assert_right(ours, reference.attention, **on_gpu(random_call_for_tensor_cores(seed)))
    assert_ran_on("mma")


@each_family
def test_a_query_with_no_key(family):
    with alone(family):
        actual = assert_right(ours, reference.attention, **call_of(), mask=torch.arange(9, device="cuda")[:, None] != 4)
    assert not actual["out"][:, :, 4].any()
    assert not actual["q"][:, :, 4].any()
    assert (actual["lse"][:, :, 4] == -math.inf).all()


@pytest.mark.parametrize(
    ("sizes", "options"), [({"keys": 1}, {}), ({"queries": 1}, {"causal": "top_left"}), ({}, {"window": (0, 0)})]
)
@pytest.mark.parametrize("family", FAMILIES[:3])
def test_dropout_of_a_querys_only_key(family, sizes, options):
    dropout = {"dropout_p": 0.125, "dropout_state": torch.tensor([1, 2], device="cuda")}
    with alone(family):
        assert_right(ours, reference.attention, **call_of(**sizes), **options, **dropout)


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"keys": 0}, {"queries": 0}, {"heads": 0}])
def test_nothing_to_attend(sizes):
    actual = results_and_gradients(ours, call_of(**sizes))
    assert (actual.pop("lse") == -math.inf).all()
    assert not any(value.any() for value in actual.values())


@each_family
def test_empty_sequences_among_packed_ones(family):
    packing = on_gpu({"q_offsets": offsets([0, 1, 0, 1]), "kv_offsets": offsets([0, 3, 0, 5])})
    with alone(family):
        assert_right(ours, reference.attention, **call_of(batch=1, queries=2, keys=8), **packing)


@pytest.mark.parametrize(("width", "value_width"), [(72, 72), (100, 100), (224, 224), (512, 512), (192, 128)])
@each_family
def test_head_sizes(family, width, value_width):
    with alone(family):
        assert_right(ours, reference.attention, **call_of(queries=70, keys=140, width=width, value_width=value_width))


@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (5, 2)])
@each_family
def test_each_front_keeps_its_causal_alignment(family, queries, keys):
    def flash(q, k, v):
        return flash_attn.flash_attn_func(*[x.transpose(1, 2) for x in (q, k, v)], causal=True).transpose(1, 2)

    def sdpa(q, k, v):
        return warpfit.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    call = call_of(queries=queries, keys=keys)
    with alone(family):
        assert_right(sdpa, lambda **call: reference.attention(**call, causal="top_left")[0], **call)
        assert_right(flash, lambda **call: reference.attention(**call, causal=True)[0], **call)


@pytest.mark.parametrize("start", [1, 2, 3])
@each_family
def test_odd_addresses_and_strides(family, start):
    packed = leaf(2 * 50 * 3 * 2 * 64 + start, dtype=usual_dtype()).cuda()
    q, _, v = packed[start:].view(2, 50, 3, 2, 64).permute(2, 0, 3, 1, 4)
    k = torch.randn(2, 2, 1, 64).to(q).expand(2, 2, 50, 64)
    mask = leaf(50, 361, dtype=q.dtype).cuda()[:, start : start + 50]
    with alone(family):
        assert_right(ours, reference.attention, q=q, k=k, v=v, mask=mask)


@each_family
def test_rows_past_2_to_the_31_elements(family):
    rows, stride = 140, 2**24
    if family == "cudnn":
        pytest.skip("cuDNN does not take a tensor that spans 2^31 elements")
    if torch.cuda.mem_get_info()[0] < 3 * rows * stride:
        pytest.skip("too little free memory")
    far = torch.empty(rows, stride, dtype=usual_dtype(), device="cuda")[:, : 3 * 64].normal_()
    call = {name: x[None, None].detach().requires_grad_() for name, x in zip("qkv", far.split(64, 1), strict=True)}
    with alone(family):
        assert_right(ours, reference.attention, **call)


@pytest.mark.parametrize("axis", [0, 1])
@each_family
def test_65536_batches_or_heads(family, axis):
    def along_axis(**call):
        return [x.transpose(axis, 1) for x in ours(**{name: x.transpose(axis, 1) for name, x in call.items()})]

    with alone(family):
        assert_right(
            along_axis, reference.attention, **call_of(batch=1, heads=2**16, kv_heads=2**16, queries=1, keys=2)
        )


def with_fp8_weights(q, k, v):
    """The yardstick for FP8, which PyTorch lacks: exact, but for rounding the weights as tensor cores need them."""
    scores = q @ k.mT / q.shape[-1] ** 0.5
    weights = 256 * (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights.float().to(FP8).double() @ v / weights.sum(-1, keepdim=True)).bfloat16()


def check_fp8(q, k, v, rows=None):
    """With descales, on the first `rows` queries."""
    call = {name: x.to(FP8) for name, x in zip("qkv", (q, k, v), strict=True)}
    descales = {name: torch.rand(q.shape[:2], device="cuda") + 0.5 for name in "qkv"}
    out = warpfit.attention(**call, **{f"{name}_descale": descales[name] for name in "qkv"})
    call["q"] = call["q"][:, :, :rows]
    real = {name: call[name].double() * descales[name][..., None, None] for name in "qkv"}
    assert_as_exact(out[:, :, :rows], with_fp8_weights(**real), reference.attention(**real)[0])


@each_family
def test_fp8_with_differing_head_sizes(family):
    with alone(family):
        check_fp8(*[torch.randn(2, 2, 300, width, device="cuda") for width in (192, 192, 128)])


@each_family
def test_fp8_error_does_not_grow_over_128k_keys(family):
    """With so many queries no kernel splits the keys, which would hide the growth."""
    q, k = [torch.randn(1, 1, rows, 128, device="cuda") for rows in (2**15, 2**17)]
    with alone(family):
        check_fp8(q, k, torch.rand_like(k), rows=32)


def test_fp8_as_an_l4():
    with rehearsed("l4"):
        check_fp8(*[torch.randn(2, 2, 300, 128, device="cuda") for _ in range(3)])
    assert_ran_on("mma")


@pytest.fixture
def _deterministic():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_deterministic")
@pytest.mark.parametrize("learned", [False, True])
@each_family
def test_the_same_call_gives_the_same_bits(family, learned):
    call = call_of(queries=700, keys=900) | on_gpu({"mask": leaf(900), "sinks": leaf(4)} if learned else {})
    with alone(family):
        first, *others = [results_and_gradients(ours, call) for _ in range(3)]
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)


@pytest.mark.parametrize("masked", [False, True])
@each_family
def test_memory_is_linear_at_length_131072(family, masked):
    q, k, v, incoming = [torch.randn(1, 1, 2**17, 64, dtype=usual_dtype(), device="cuda") for _ in range(4)]
    leaves = [x.requires_grad_() for x in (q, k, v)]
    document = torch.arange(2**17, device="cuda") // 2**12
    mask_mod = (lambda b, h, i, j: document[i] == document[j]) if masked else None
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with alone(family):
        out = warpfit.attention(*leaves, causal=True, mask_mod=mask_mod)
        torch.autograd.grad(out, leaves, incoming)
    # The result and the gradients take 4 of these. One bit for each pair would take 128.
    assert torch.cuda.max_memory_allocated() - before < 24 * q.nbytes

    seen = slice(-(2**12) if masked else 0, None)
    last = [x.detach() for x in (q[:, :, -4:], k[:, :, seen], v[:, :, seen])]
    exact = reference.attention(*[x.double() for x in last], causal=True)[0]
    assert_as_exact(out[:, :, -4:].detach(), reference.attention(*last, causal=True)[0], exact)


@each_family
def test_first_call_in_capture_and_replay_on_new_values(family):
    """No other test has this head size, so both directions are planned and loaded during the capture."""
    call = call_of(queries=150, keys=200, width=48)
    incoming = torch.randn_like(call["q"])
    graph = torch.cuda.CUDAGraph()
    with alone(family), torch.cuda.graph(graph):
        out = warpfit.attention(**call, causal=True)
        gradients = torch.autograd.grad(out, list(call.values()), incoming)
    for _ in range(2):
        call["k"].detach().normal_()
        graph.replay()
        expected = []
        for dtype in (out.dtype, torch.float64):
            leaves = [x.detach().to(dtype).requires_grad_() for x in call.values()]
            result = reference.attention(*leaves, causal=True)[0]
            expected.append((result, *torch.autograd.grad(result, leaves, incoming.to(dtype))))
        for each in zip((out, *gradients), *expected, strict=True):
            assert_as_exact(*[x.detach() for x in each])


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_a_replay_reads_lengths_and_captured_values_and_draws_afresh(family):
    call = {name: x.detach() for name, x in call_of(queries=1, keys=2000).items()}
    lengths, bias = torch.tensor([5, 9], device="cuda"), torch.zeros(2000, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with alone(family), torch.cuda.graph(graph):
        out = warpfit.attention(**call, kv_lengths=lengths, score_mod=lambda score, b, h, i, j: score + bias[j])
        dropped = warpfit.attention(**call, dropout_p=0.5)
    graph.replay()
    earlier = dropped.clone()
    lengths.copy_(torch.tensor([1999, 700]))
    bias.copy_(torch.randn(2000).to(out.dtype))
    graph.replay()
    yardstick, exact = [
        reference.attention(*[x.to(dtype) for x in call.values()], kv_lengths=lengths, mask=bias)[0]
        for dtype in (out.dtype, torch.float64)
    ]
    assert_as_exact(out, yardstick, exact)
    assert not torch.equal(earlier, dropped)
