import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import warpfit

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def check(logits, labels, **options):
    """The loss is float32, and the gradient is rounded once."""
    exact = logits.detach().double().requires_grad_()
    loss = warpfit.cross_entropy(logits.requires_grad_(), labels, **options)
    expected = F.cross_entropy(exact.reshape(-1, logits.shape[-1]), labels.flatten().long(), **options)
    expected = expected.view(loss.shape)
    torch.testing.assert_close(loss, expected.float(), rtol=2e-6, atol=2e-6, equal_nan=True)
    factors = torch.rand_like(loss)
    (grad,), (exact_grad,) = torch.autograd.grad(loss, logits, factors), torch.autograd.grad(expected, exact, factors)
    assert grad.dtype == logits.dtype
    torch.testing.assert_close(grad.double(), exact_grad, rtol=torch.finfo(grad.dtype).eps / 2 + 1e-5, atol=3e-7)


@settings(max_examples=60)
@given(
    leading=st.sampled_from([(), (0,), (1,), (37,), (3, 5)]),
    classes=st.integers(1, 70) | st.sampled_from([512, 1536, 1553, 5000]),
    dtype=st.sampled_from(DTYPES),
    label_dtype=st.sampled_from([torch.int32, torch.int64]),
    step=st.integers(1, 2),
    reduction=st.sampled_from(["mean", "sum", "none"]),
    ignore_index=st.sampled_from([-100, 0]),
    seed=st.integers(0, 99),
)
def test_agrees_with_float64(device, leading, classes, dtype, label_dtype, step, reduction, ignore_index, seed):
    torch.manual_seed(seed)
    logits = (4 * torch.randn(*leading, step * classes, device=device) + 20).to(dtype)[..., ::step]
    labels = torch.randint(classes, leading, device=device, dtype=label_dtype)
    labels[torch.rand(leading, device=device) < 0.2] = ignore_index
    check(logits, labels, ignore_index=ignore_index, reduction=reduction)


@pytest.mark.parametrize("classes", [50257, 128256])
def test_a_vocabulary_with_masked_and_certain_tokens(device, classes):
    logits, labels = 3 * torch.randn(4, classes, device=device), torch.tensor([0, 7, classes - 1, 9000], device=device)
    logits[0, 1:] = -torch.inf
    logits[1, 7] = 30
    logits[2, : classes // 2] = -torch.inf
    logits[3, 100:200] = torch.finfo(torch.bfloat16).min
    check(logits.bfloat16(), labels, reduction="none")


def test_a_bad_label_or_logit_spoils_only_its_row(device):
    logits = torch.randn(6, 40, device=device)
    logits[3, 5], logits[4, 6] = torch.nan, torch.inf
    labels = torch.tensor([40, -1, 2**32 + 3, 0, 0, 3], device=device)
    losses = warpfit.cross_entropy(logits.requires_grad_(), labels, reduction="none")
    (grad,) = torch.autograd.grad(losses.sum(), logits)
    assert losses.isnan().tolist() == grad.isnan().all(1).tolist() == [True] * 5 + [False]


def test_the_operator_suits_the_compiler(device):
    logits, labels = torch.randn(5, 9, device=device, requires_grad=True), torch.arange(5, device=device)
    results = torch.library.opcheck(torch.ops.warpfit.cross_entropy.default, (logits, labels, 2))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("logits", "labels", "options", "message"),
    [
        (torch.ones(2, 3).double(), torch.ones(2).long(), {}, "logits has dtype torch.float64"),
        (torch.ones(2, 3), torch.ones(2, 3), {}, "labels has dtype torch.float32"),
        (torch.ones(2, 3, 4), torch.ones(2, 4).long(), {}, r"logits has shape \[2, 3, 4\] and labels \[2, 4\]"),
        (torch.ones(2, 0), torch.ones(2).long(), {}, "a class or more"),
        (torch.ones(2, 3), torch.ones(2).long(), {"reduction": "max"}, "reduction is 'max'"),
    ],
)
def test_bad_arguments_are_named(logits, labels, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        warpfit.cross_entropy(logits, labels, **options)
