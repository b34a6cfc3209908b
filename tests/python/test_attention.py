import itertools
import math
import random
from functools import partial

import pytest
import torch

import attention_reference as reference
import warpfit
from attention_reference import assert_as_exact, assert_right

ours = partial(warpfit.attention, return_lse=True)
FP8 = torch.float8_e4m3fn


def leaf(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype).requires_grad_()


def operands(batch=2, heads=4, kv_heads=2, queries=9, keys=13, width=16, value_width=None, dtype=torch.bfloat16):
    return {
        "q": leaf(batch, heads, queries, width, dtype=dtype),
        "k": leaf(batch, kv_heads, keys, width, dtype=dtype),
        "v": leaf(batch, kv_heads, keys, value_width or width, dtype=dtype),
    }


def offsets(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def random_call(seed):
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    dtype = pick([torch.float16, torch.bfloat16, torch.float32])
    batch, kv_heads, width = pick([1, 2, 3]), pick([1, 2]), pick([8, 23, 64])
    heads, value_width = kv_heads * pick([1, 3]), pick([width, 10])
    queries, keys = pick([1, 17, 70, 140]), pick([19, 128, 150, 270])
    arrangement = pick(["plain", "plain", "shared", "lengths", "packed", "paged"])
    call = {}
    if arrangement == "packed":
        call["q_offsets"] = offsets([queries] + [pick([0, 1, 30]) for _ in range(batch - 1)])
        call["kv_offsets"] = offsets([keys] + [pick([0, 1, 40]) for _ in range(batch - 1)])
        queries, keys = call["q_offsets"][-1], call["kv_offsets"][-1]
    if arrangement in ("lengths", "paged"):
        call["kv_lengths"] = torch.tensor([keys - 3] + [pick([0, 5, keys]) for _ in range(batch - 1)])
    call |= operands(1 if arrangement == "packed" else batch, heads, kv_heads, queries, keys, width, value_width, dtype)
    if arrangement == "shared":
        call |= {name: call[name][:1] for name in "kv"}
    if arrangement == "paged":
        page = pick([1, 7, 64])
        pages = math.ceil(keys / page)
        call["page_table"], keys = torch.randperm(batch * pages).view(batch, pages).int(), pages * page
        call |= {name: leaf(batch * pages, kv_heads, page, call[name].shape[3], dtype=dtype) for name in "kv"}
    if pick([False, True]):
        call |= {name: call[name].transpose(1, 2).contiguous().transpose(1, 2) for name in "qkv"}

    mask_shape = [*(pick([size, size, 1]) for size in (batch, heads, queries)), keys][pick([0, 0, 1, 3]) :]
    optional = {
        "causal": pick([True, "top_left"]),
        "window": (pick([None, 3, 100]), pick([-1, 0, 20])),
        "softcap": pick([2.0, 30.0]),
        "scale": pick([0.3, -0.2]),
        "sinks": leaf(heads, dtype=pick([dtype, torch.float32])),
        "alibi_slopes": torch.rand(pick([(heads,), (batch, heads)])) / 4,
        "mask": None
        if arrangement == "packed"
        else pick([torch.rand(mask_shape) < 0.7, leaf(*mask_shape, dtype=dtype)]),
        "dropout_p": pick([0.125, 0.5]),
    }
    call |= {name: value for name, value in optional.items() if pick([False, False, True])}
    call["dropout_state"] = torch.randint(-(2**62), 2**62, (2,))
    if arrangement == "paged":
        return {name: value.detach() if torch.is_tensor(value) else value for name, value in call.items()}
    return call


@pytest.mark.parametrize("seed", range(120))
def test_random_combinations_are_as_exact_as_pytorch(seed):
    assert_right(ours, reference.attention, **random_call(seed))


@pytest.mark.parametrize(
    ("width", "value_width"), [(72, 72), (80, 80), (100, 100), (136, 136), (224, 224), (512, 512), (192, 128)]
)
def test_head_sizes(width, value_width):
    assert_right(ours, reference.attention, **operands(width=width, value_width=value_width), causal=True)


@pytest.mark.parametrize(
    "mask", [torch.arange(9)[:, None] != 4, torch.tensor([0] * 4 + [-math.inf] + [0] * 4)[:, None]]
)
def test_a_query_with_no_key(mask):
    actual = assert_right(ours, reference.attention, **operands(), mask=mask)
    assert not actual["out"][:, :, 4].any()
    assert not actual["q"][:, :, 4].any()
    assert (actual["lse"][:, :, 4] == -math.inf).all()


def test_a_row_masked_by_a_huge_number_has_the_gradients_of_a_uniform_softmax():
    mask = torch.zeros(9, 13)
    mask[2] = torch.finfo(torch.float32).min
    assert_right(
        warpfit.attention, lambda **call: reference.attention(**call)[0], **operands(dtype=torch.float32), mask=mask
    )


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"keys": 0}, {"queries": 0}, {"heads": 0}])
def test_nothing_to_attend(sizes):
    call = operands(**sizes)
    actual = reference.results_and_gradients(ours, call)
    assert actual["out"].shape == call["q"].shape
    assert (actual.pop("lse") == -math.inf).all()
    assert not any(value.any() for value in actual.values())


def test_empty_sequences_among_packed_ones():
    packing = {"q_offsets": offsets([0, 1, 0, 1]), "kv_offsets": offsets([0, 3, 0, 5])}
    assert_right(ours, reference.attention, **operands(batch=1, queries=2, keys=8), **packing)


@pytest.mark.parametrize("start", [1, 2, 3])
def test_odd_addresses_and_strides(start):
    q, _, v = leaf(2 * 5 * 3 * 2 * 8 + start)[start:].view(2, 5, 3, 2, 8).permute(2, 0, 3, 1, 4)
    k = leaf(2, 2, 1, 8).expand(2, 2, 5, 8)
    actual = assert_right(ours, reference.attention, q=q, k=k.detach(), v=v, mask=leaf(5, 361)[:, start : start + 5])
    assert actual["out"].transpose(1, 2).is_contiguous()


def test_bf16_beyond_the_range_of_fp16():
    scales = {"q": 2.0**30, "k": 2.0**-30, "v": 2.0**40}
    assert_right(ours, reference.attention, **{name: each * scales[name] for name, each in operands().items()})


@pytest.mark.parametrize("fp8_q", [True, False])
def test_fp8_with_descales(fp8_q):
    call = {name: tensor.detach().to(FP8) for name, tensor in operands(width=192, value_width=128).items()}
    descales = {name: torch.rand(2, 2).T + 0.5 for name in "qkv"}
    if not fp8_q:
        call["q"], descales["q"] = call["q"].bfloat16(), torch.ones(2, 2)
    real = {
        name: call[name].double() * descales[name].repeat_interleave(2 if name == "q" else 1, 1)[..., None, None]
        for name in "qkv"
    }
    out = warpfit.attention(**call, causal=True, **{f"{name}_descale": descales[name] for name in "qkv"[not fp8_q :]})
    exact = reference.attention(**real, causal=True)[0]
    assert out.dtype == torch.bfloat16
    assert_as_exact(out, exact.bfloat16(), exact)


def test_fp8_error_does_not_grow_over_128k_keys():
    q, k, v = (
        torch.randn(1, 1, 2, 16).to(FP8),
        torch.randn(1, 1, 2**17, 16).to(FP8),
        torch.rand(1, 1, 2**17, 16).to(FP8),
    )
    exact = reference.attention(q.double(), k.double(), v.double())[0]
    assert_as_exact(warpfit.attention(q, k, v), exact.bfloat16(), exact)


def test_the_reference_generator_is_philox():
    words = reference.philox((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0))
    assert [int(word) for word in words] == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_dropout_follows_torchs_generator_and_drops_its_share():
    zeros, v = torch.zeros(2, 2, 128, 4), torch.eye(128).expand(2, 2, -1, -1)
    draw = partial(warpfit.attention, zeros, zeros, v)
    torch.manual_seed(5)
    first, second = draw(dropout_p=0.25), draw(dropout_p=0.25)
    torch.manual_seed(5)
    assert torch.equal(first, draw(dropout_p=0.25))
    assert not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert not draw(dropout_p=1).any()


def test_the_same_call_gives_the_same_bits():
    call = operands(queries=150, keys=200, dtype=torch.float32) | {"mask": leaf(200), "sinks": leaf(4)}
    first, second = [reference.results_and_gradients(ours, call) for _ in range(2)]
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_autocast_gives_gradients_in_the_leaves_dtype():
    call = operands(dtype=torch.float32) | {"sinks": leaf(4, dtype=torch.float32)}
    with torch.autocast("cpu", torch.float16):
        out = warpfit.attention(**call)
    assert torch.equal(out, warpfit.attention(**call | {name: call[name].half() for name in "qkv"}))
    gradients = torch.autograd.grad(out, list(call.values()), torch.randn(out.shape))
    assert all(gradient.dtype == torch.float32 and gradient.any() for gradient in gradients)


def test_only_the_lse_is_differentiated():
    assert_right(lambda **call: ours(**call)[1], lambda **call: reference.attention(**call)[1], **operands())


def test_one_compiled_graph_serves_every_length():
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=True)
    options = {"causal": True, "window": (6, None), "softcap": 5.0, "sinks": leaf(4)}
    assert_right(compiled, reference.attention, **operands(batch=3), **options)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_right(compiled, reference.attention, **operands(batch=5, queries=21, keys=150), **options)


def test_backward_inherits_the_forwards_scope():
    with warpfit.only("cpu"):
        out = warpfit.attention(**operands())
    with warpfit.only("simt"):
        out.sum().backward()
        with pytest.raises(RuntimeError, match="no family can run it"):
            warpfit.attention(**operands())
    ran = {(entry.op, entry.family, entry.calls) for entry in warpfit.report().entries}
    assert ran == {("attention", "cpu", 1), ("attention_backward", "cpu", 1)}


def test_explain():
    answer = warpfit.explain("attention", heads=8, kv_heads=2, seq=64, head_dim=32, backward=True, gpu="cpu,t4")
    assert (answer["op"], answer["problem"]) == ("attention_backward", "q [1, 8, 64, 32], k and v [1, 2, 64, 32], bf16")
    assert [plan["chosen"]["family"] for plan in answer["plans"]] == ["cpu", "simt"]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": [1.0]}, TypeError, "q is a list"),
        ({"v": None}, TypeError, "v is a NoneType"),
        ({"q": leaf(4, 9, 16)}, ValueError, r"q has shape \[4, 9, 16\]"),
        ({"q": leaf(2, 4, 9, 16).double()}, TypeError, "q has dtype torch.float64"),
        ({"k": leaf(2, 2, 13, 16).half()}, TypeError, "k has dtype fp16; expected that of q, bf16"),
        ({"k": leaf(2, 3, 13, 16)}, ValueError, "k has shape.*divides q's 4"),
        ({"k": leaf(2, 2, 13, 8)}, ValueError, "k has shape.*head size of q, 16"),
        ({"v": leaf(2, 2, 12, 16)}, ValueError, r"v has shape.*expected \[2, 2, 13, Dv\]"),
        ({"v": leaf(2, 2, 13, 513)}, ValueError, "v has shape.*1 to 512"),
        ({"k": leaf(2, 2, 13, 16).to("meta")}, ValueError, "k is on meta"),
        ({"causal": "yes"}, ValueError, "causal is 'yes'"),
        ({"window": (1, 2, 3)}, ValueError, "window is"),
        ({"window": (-2, 0)}, ValueError, r"window is \(-2, 0\)"),
        ({"window": 1.5}, TypeError, "window has the value 1.5"),
        ({"softcap": -1}, ValueError, "softcap is -1"),
        ({"scale": math.nan}, ValueError, "scale is nan"),
        ({"scale": "1"}, TypeError, "scale is '1'"),
        ({"dropout_p": 1.5}, ValueError, "dropout_p is 1.5"),
        ({"sinks": leaf(3)}, ValueError, r"sinks has shape \[3\]; expected \[4\]"),
        ({"mask": leaf(9, 12)}, ValueError, r"mask has shape \[9, 12\].*\[2, 4, 9, 13\]"),
        ({"mask": torch.ones(9, 13, dtype=torch.int64)}, TypeError, "mask has dtype int64"),
        ({"kv_lengths": torch.ones(2)}, TypeError, "kv_lengths has dtype fp32"),
        ({"q_offsets": offsets([4, 5])}, ValueError, "q has shape.*batch of 1"),
        ({"k_descale": torch.ones(2, 2)}, ValueError, "k_descale is given for a tensor of bf16"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        warpfit.attention(**(operands() | change))
