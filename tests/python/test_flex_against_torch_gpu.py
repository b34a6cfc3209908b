"""Flex attention on a GPU, against torch's own. That runs eagerly, since compiling it takes seconds for each mask."""

import pytest
import torch
from torch.nn.attention import flex_attention as torch_flex

import flex_functions
import warpfit
from attention_gpu import FAMILIES, alone, assert_ran_on, on_gpu, rehearsed, usual_dtype
from attention_reference import assert_as_exact, assert_right
from flex_functions import BATCH, HEADS, masks_on
from test_attention import leaf, operands

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:flex_attention called without")]
each_family = pytest.mark.parametrize("family", FAMILIES[:3])

STRETCH = 3
LENGTH = STRETCH * flex_functions.LENGTH
REACH = 40


@pytest.fixture(autouse=True)
def _masks_of_several_tiles(monkeypatch):
    monkeypatch.setattr(flex_functions, "LENGTH", LENGTH)
    monkeypatch.setattr(flex_functions, "PREFIX", STRETCH * flex_functions.PREFIX.cuda())
    monkeypatch.setattr(flex_functions, "DOCUMENT", flex_functions.DOCUMENT.repeat_interleave(STRETCH).cuda())
    torch.compiler.reset()


def call_of(dtype):
    return on_gpu(operands(BATCH, HEADS, HEADS // 2, LENGTH, LENGTH, 64, dtype=dtype))


def relative_bias(table):
    return lambda score, b, h, q_idx, kv_idx: score + table[h, (q_idx - kv_idx).clamp(-REACH, REACH) + REACH]


def flex_of(library, mask_mod):
    mask = library.create_block_mask(mask_mod, BATCH, HEADS, LENGTH, LENGTH, "cuda")

    def flex(q, k, v, table=None):
        return library.flex_attention(q, k, v, None if table is None else relative_bias(table), mask, enable_gqa=True)

    return flex


@pytest.mark.parametrize("name", ["prefix_lm", "documents", "neighbourhood", "dilated_window", "block_diffusion"])
@each_family
def test_masks_agree_with_torchs_flex_attention(family, name):
    with alone(family):
        assert_right(
            flex_of(warpfit, masks_on("cuda")[name]),
            flex_of(torch_flex, masks_on("cuda")[name]),
            **call_of(usual_dtype()),
        )


@each_family
def test_a_learned_relative_bias_agrees_with_torchs_flex_attention(family):
    call = call_of(usual_dtype()) | on_gpu({"table": leaf(HEADS, 2 * REACH + 1, dtype=usual_dtype())})
    with alone(family):
        assert_right(
            flex_of(warpfit, masks_on("cuda")["causal"]), flex_of(torch_flex, masks_on("cuda")["causal"]), **call
        )


@each_family
def test_torchs_own_block_mask(family):
    mask = torch_flex.create_block_mask(masks_on("cuda")["documents"], None, None, LENGTH, LENGTH, "cuda")

    def flex(q, k, v):
        return warpfit.flex_attention(q, k, v, block_mask=mask, enable_gqa=True)

    with alone(family):
        assert_right(flex, flex_of(torch_flex, masks_on("cuda")["documents"]), **call_of(usual_dtype()))


def dense(q, k, v, table):
    """In the dtype of its arguments, or of autocast."""
    sizes = BATCH, HEADS, LENGTH, LENGTH
    at = torch.meshgrid(*[torch.arange(size, device="cuda") for size in sizes], indexing="ij")
    scores = relative_bias(table)(q @ k.mT / 8, *at)
    return scores.masked_fill(~masks_on("cuda")["documents"](*at), -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("gpu", ["t4", "v100"])
def test_an_old_gpu_trains_float32_parameters_under_float16_autocast(gpu):
    x, target = torch.randn(BATCH, LENGTH, 32, device="cuda"), torch.randn(BATCH, HEADS, LENGTH, 64, device="cuda")
    parameters = [torch.randn(3 * HEADS * 64, 32, device="cuda") / 6, torch.randn(HEADS, 2 * REACH + 1, device="cuda")]
    parameters = [each.requires_grad_() for each in parameters]

    def loss_and_gradients(attend, weight, table):
        with torch.autocast("cuda", torch.float16, enabled=weight.dtype == torch.float32):
            q, k, v = (x.to(weight.dtype) @ weight.T).view(BATCH, LENGTH, 3, HEADS, 64).permute(2, 0, 3, 1, 4)
            loss = (attend(q, k, v, table) - target).square().sum()
        return loss.item(), torch.autograd.grad(loss, (weight, table))

    with rehearsed(gpu):
        flex = flex_of(warpfit, masks_on("cuda")["documents"])
        first_loss, gradients = loss_and_gradients(flex, *parameters)
        yardsticks = loss_and_gradients(dense, *parameters)[1]
        exact = loss_and_gradients(dense, *[each.detach().double().requires_grad_() for each in parameters])[1]
        for each in zip(gradients, yardsticks, exact, strict=True):
            assert each[0].dtype == torch.float32
            assert_as_exact(*each)
        for _ in range(3):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.detach().sub_(1e-4 * gradient)
            loss, gradients = loss_and_gradients(flex, *parameters)
    assert loss < first_loss
    assert_ran_on("mma")
