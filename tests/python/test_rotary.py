from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import norms_reference as reference
import warpfit
from norms_reference import LAYOUTS, angles, assert_ran_quickly, laid_out
from reference import assert_close, assert_gradients, randn


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("size", "pairs"), [(64, 32), (104, 16)])
@pytest.mark.parametrize(("dtype", "angle_dtype"), [(torch.bfloat16, torch.float32), (torch.float16, torch.float16)])
def test_q_and_k_with_their_gradients(device, interleaved, size, pairs, dtype, angle_dtype):
    """As transformers has them: the heads come before the tokens, and each angle is there twice."""
    cos, sin = (it.repeat(1, 1, 2)[..., :pairs] for it in angles(1, 37, pairs, device=device, dtype=angle_dtype))
    leaves = [randn(2, heads, 37, size, device=device, dtype=dtype, grad=True) for heads in (5, 2)]

    def ours(*both):
        return torch.cat(warpfit.rotary([it.transpose(1, 2) for it in both], cos, sin, interleaved=interleaved), 2)

    def theirs(*both):
        return reference.rotary(torch.cat(both, 1).transpose(1, 2), cos, sin, interleaved=interleaved)

    assert_gradients(ours, theirs, leaves)
    assert_ran_quickly(device, "rotary")
    assert sum(entry.calls for entry in warpfit.report().entries) == 2


@pytest.mark.parametrize("compiled", [False, True])
def test_packed_qkv_in_place(device, compiled):
    qkv, (cos, sin) = randn(2, 19, 3, 3, 64, device=device), angles(19, 1, 32, device=device)
    before = qkv.clone()

    def rotate(qkv):
        return warpfit.rotary(qkv[:, :, :2], cos, sin, inplace=True)

    result = (torch.compile(rotate, fullgraph=True, backend="aot_eager") if compiled else rotate)(qkv)
    assert result.data_ptr() == qkv.data_ptr()
    assert qkv._version > 0
    assert_close(qkv[:, :, :2], reference.rotary(before[:, :, :2], cos, sin))
    assert torch.equal(qkv[:, :, 2], before[:, :, 2])
    assert_ran_quickly(device, "rotary")


def test_slices_of_one_buffer_in_place(device):
    qkv, (cos, sin) = randn(7, 8, 64, device=device), angles(7, 32, device=device)
    expected = torch.cat((reference.rotary(qkv[:, :6], cos, sin), qkv[:, 6:].cpu()), 1)
    warpfit.rotary(qkv.split([4, 2, 2], 1)[:2], cos, sin, inplace=True)
    assert_close(qkv, expected)
    with pytest.raises(ValueError, match="x overlaps k"):
        warpfit.rotary((qkv[:, :4], qkv[:, 3:6]), cos, sin, inplace=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_positions_are_clamped(device, dtype):
    x, (cos, sin) = randn(2, 3, 4, 64, device=device), angles(50, 32, device=device)
    limits = torch.iinfo(dtype)
    positions = torch.tensor([[0, 49, 7], [limits.min, limits.max, 50]], device=device, dtype=dtype)
    assert_close(warpfit.rotary(x, cos, sin, positions=positions), reference.rotary(x, cos, sin, positions=positions))


@settings(max_examples=60)
@given(data=st.data())
def test_any_shapes_layouts_and_broadcasts(device, data):
    tokens = data.draw(st.lists(st.sampled_from([0, 1, 2, 2, 3, 3]), max_size=6))
    size = data.draw(st.integers(1, 21))
    pairs = data.draw(st.integers(0, size // 2))
    axes = [axis if data.draw(st.booleans()) else 1 for axis in tokens[data.draw(st.integers(0, len(tokens))) :]]
    positions = torch.randint(-1, 6, axes, device=device) if data.draw(st.booleans()) else None
    dtypes = st.sampled_from([torch.bfloat16, torch.float16, torch.float32])
    tables = angles(*(axes if positions is None else [5]), pairs, device=device, dtype=data.draw(dtypes))
    x = randn(*tokens, data.draw(st.integers(0, 5)), size, device=device, dtype=data.draw(dtypes))
    x, cos, sin = (laid_out(it, data.draw(st.sampled_from(LAYOUTS))) for it in (x, *tables))
    options = {"positions": positions, "interleaved": data.draw(st.booleans())}
    expected = reference.rotary(x, cos, sin, **options)
    assert_close(warpfit.rotary(x, cos, sin, inplace=data.draw(st.booleans()), **options), expected)


def test_compiled_whole_and_differentiated_twice(device):
    x, (cos, sin) = randn(5, 4, 64, device=device, grad=True), angles(9, 32, device=device)
    options = {"cos": cos, "sin": sin, "positions": torch.arange(5, device=device)}
    compiled = torch.compile(partial(warpfit.rotary, **options), fullgraph=True, backend="aot_eager")
    assert_gradients(compiled, partial(reference.rotary, **options), [x])

    def gradient(module, x):
        return torch.autograd.grad(module.rotary(x, **options).pow(3).sum(), x, create_graph=True)[0]

    assert_gradients(partial(gradient, warpfit), partial(gradient, reference), [x.detach().float().requires_grad_()])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": torch.ones(8)}, ValueError, r"x has shape \[8\]; expected \[.., heads, D\]"),
        ({"x": (torch.ones(3, 2, 8),)}, TypeError, "expected a tensor, or a pair"),
        ({"x": (torch.ones(3, 2, 8), torch.ones(4, 2, 8))}, ValueError, r"k has shape \[4, 2, 8\]"),
        ({"x": (torch.ones(3, 2, 8),) * 2, "inplace": True}, ValueError, "x overlaps k"),
        ({"x": torch.ones(8).expand(3, 2, 8), "inplace": True}, ValueError, "overlaps itself"),
        ({"x": torch.ones(3, 2, 8, requires_grad=True), "inplace": True}, ValueError, "x needs a gradient"),
        ({"x": torch.ones(3, 2, 4)}, ValueError, "at most 2 along its last axis"),
        ({"x": torch.ones(2, 3, 8)}, ValueError, r"broadcasts over \[2\]"),
        ({"sin": torch.ones(3, 4).half()}, TypeError, "sin has dtype fp16"),
        ({"cos": torch.ones(3, 4, requires_grad=True)}, NotImplementedError, "no gradient for cos"),
        ({"positions": torch.ones(3)}, TypeError, "positions has dtype fp32"),
        ({"positions": torch.ones(4).int()}, ValueError, r"positions has shape \[4\]"),
        ({"interleaved": "yes"}, TypeError, "interleaved is 'yes'"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        warpfit.rotary(**{"x": torch.ones(3, 2, 8), "cos": torch.ones(3, 4), "sin": torch.ones(3, 4)} | arguments)
