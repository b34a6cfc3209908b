"""A traced function means what torch makes of the same function on whole tensors."""

import math

import pytest
import torch
import torch.nn.functional as F

import warpfit
from flex_functions import indices

TABLE = torch.linspace(-2, 2, 24).reshape(2, 3, 4)
COUNTS = torch.tensor([3, -2, 0, 7])
UNARY = """abs neg floor ceil trunc round exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal square sin cos tan
    atan tanh erf sigmoid relu sign isnan isinf isfinite logical_not detach clone ones_like zeros_like""".split()  # noqa: SIM905
BINARY = """add sub mul div true_divide floor_divide remainder fmod minimum maximum min max lt le gt ge eq ne
    logical_and logical_or logical_xor clamp_min clamp_max""".split()  # noqa: SIM905


def assert_means_the_same(function, reference=None):
    """With one key, the log-sum-exp is the modified score. `function` gets a float and integers of both signs."""
    q = (torch.randn(2, 3, 9, 1) * 2).requires_grad_()
    b, h, i, _ = indices(2, 3, 9, 1)
    expected = (reference or function)(q, b, h, i - 4)

    def score_mod(score, b, h, i, _):
        result = function(score, b, h, i - 4)
        assert result.dtype.is_floating_point == expected.dtype.is_floating_point
        assert (result.dtype == torch.bool) == (expected.dtype == torch.bool)
        return result.float()

    ones = torch.ones(2, 3, 1, 1)
    _, lse = warpfit.flex_attention(q, ones, ones, score_mod, scale=1.0, return_lse=True)
    finite = expected.isfinite()
    assert finite.any()
    torch.testing.assert_close(lse[..., None][finite], expected.float()[finite])
    if expected.requires_grad:
        ours, theirs = [torch.autograd.grad(result.sum(), q)[0][finite] for result in (lse, expected)]
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_value(name):
    assert_means_the_same(lambda x, b, h, i: getattr(torch, name)(x))
    assert_means_the_same(lambda x, b, h, i: getattr(torch, name)(i))


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_values(name):
    assert_means_the_same(lambda x, b, h, i: getattr(i, name)(2 * h - 3))
    if name != "floor_divide":  # torch has no derivative for it.
        assert_means_the_same(lambda x, b, h, i: getattr(torch, name)(x, 2 * h - 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, b, h, i: (i // -3) * 100 + i % -3 + (-7) // (h + 1) + 7 % (h - 5),
        lambda x, b, h, i: x.detach() // 0.3 + 2 % x.detach() + 2 / x - (1 - x),
        lambda x, b, h, i: i**2 + 2**h + x**3 + 1.5**x + x.abs() ** (x / 4),
        lambda x, b, h, i: ((i & 5) | (3 ^ i) | ~h) + (i << h) + (i >> 1) + (1 << h),
        lambda x, b, h, i: ((i > 0) + (h > 0)) ^ ((i < 2) * (b == 1)) | False,
        lambda x, b, h, i: torch.div(i, 3, rounding_mode="trunc") + i.div(3, rounding_mode="floor"),
        lambda x, b, h, i: torch.add(x, i, alpha=3).clip(max=2).clamp(min=-i),
        lambda x, b, h, i: x.where(i > 0, 2.0) + x.masked_fill(h == 1, 3) + torch.where(x > 0, 1, 0.5),
        lambda x, b, h, i: x.long() + i.bool().int() + i.to(x.dtype) / 2 + x.to(x.device).type_as(i),
        lambda x, b, h, i: F.softplus(x * 20) + F.silu(x) + F.relu(x) + F.logsigmoid(x),
        lambda x, b, h, i: torch.full_like(i, 2.5) + x.new_zeros(()) + i.new_full((), 4),
        lambda x, b, h, i: TABLE[b, h, i.clamp(max=3)] + TABLE[1, -1, h] + COUNTS[COUNTS[h]],
        lambda x, b, h, i: TABLE.half()[b, h, 1].float() + TABLE.bfloat16()[b, h, 2] + COUNTS.to(torch.int8)[h],
        lambda x, b, h, i: COUNTS[0] - i + COUNTS[3] // (h + 1) + TABLE[0, 0, 0] * x + (COUNTS[2] < i) + COUNTS[1] / x,
        lambda x, b, h, i: COUNTS[3] % (h + 1) + COUNTS[0] ** h + ((COUNTS[0] > 0) & (i > 0)) + (COUNTS[0] << h),
        lambda x, b, h, i: TABLE[0, 0, 0].where(i > 0, x) + x * torch.tensor([2.0]) + (COUNTS > 0)[h],
    ],
)
def test_operators_methods_and_captured_values(function):
    assert_means_the_same(function)


def test_chained_and_sliced_indexing():
    assert_means_the_same(
        lambda x, b, h, i: TABLE[b][h][-1] + TABLE[:, h][b, 0] + TABLE[..., h][b][2] + TABLE[b, 1:][b][h],
        lambda x, b, h, i: TABLE[b, h, -1] + TABLE[b, h, 0] + TABLE[b, 2, h] + TABLE[b, b + 1, h],
    )


def test_indices_out_of_range_are_clamped():
    assert_means_the_same(lambda x, b, h, i: COUNTS[i * 1000], lambda x, b, h, i: COUNTS[(i * 1000).clamp(0, 3)])


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, q, k: s if q >= k else -s, "score_mod cannot be traced: it branches"),
        (lambda s, b, h, q, k: s + max(q, k), "use torch.where"),
        (lambda s, b, h, q, k: math.tanh(s), r"float\(\) of a traced value"),
        (lambda s, b, h, q, k: s * [1, 2, 3][h], "list index"),
        (lambda s, b, h, q, k: s + COUNTS[:k].sum(), "slice bound"),
        (lambda s, b, h, q, k: torch.lgamma(s), "torch.lgamma is not supported"),
        (lambda s, b, h, q, k: s.item(), "Tensor.item is not supported"),
        (lambda s, b, h, q, k: s.round(decimals=2), "round is not supported with these arguments: .*decimals"),
        (lambda s, b, h, q, k: s + COUNTS, r"add is given a tensor of shape \[4\]"),
        (lambda s, b, h, q, k: COUNTS * s, r"mul is given a tensor of shape \[4\]"),
        (lambda s, b, h, q, k: s * TABLE[b, h], "index each of its axes"),
        (lambda s, b, h, q, k: s + COUNTS[q, k], "too many indices"),
        (lambda s, b, h, q, k: s + COUNTS[s], "index 0 of a captured tensor is a float"),
        (lambda s, b, h, q, k: s & 1, "& has a float operand"),
        (lambda s, b, h, q, k: None, "return is given a NoneType"),
        (lambda s, b, h, q, k: q >= k, "score_mod returns a boolean"),
        (3, "score_mod is a int"),
    ],
)
def test_what_cannot_be_traced_is_named(score_mod, message):
    x = torch.ones(1, 1, 2, 2)
    with pytest.raises(TypeError, match=message):
        warpfit.flex_attention(x, x, x, score_mod)


def test_limits_are_refused():
    x = torch.ones(1, 1, 2, 2)
    with pytest.raises(ValueError, match="nested more than 256 deep"):
        warpfit.flex_attention(x, x, x, lambda s, b, h, q, k: sum([s] * 300))
    with pytest.raises(ValueError, match="more than 4096 steps"):
        warpfit.flex_attention(x, x, x, lambda s, b, h, q, k: sum([s] * 5000))
