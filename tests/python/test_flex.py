import pytest
import torch
from torch.nn.attention import flex_attention as torch_flex

import warpfit
from flex_functions import BATCH, HEADS, LENGTH, MASKS, SCORE_MODS, causal, dense_attention


def inputs(kv_heads=HEADS, length=LENGTH, keys=None, dtype=torch.float32):
    shapes = (HEADS, length, 16), (kv_heads, keys or length, 16), (kv_heads, keys or length, 8)
    return [torch.randn(BATCH, *shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(ours, reference, leaves):
    weights = [torch.randn_like(result) for result in ours]
    gradients = [torch.autograd.grad(results, leaves, weights) for results in (ours, reference)]
    for result, expected in zip((*ours, *gradients[0]), (*reference, *gradients[1]), strict=True):
        torch.testing.assert_close(result, expected.to(result.dtype), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", MASKS)
def test_masks_agree_with_float64(name):
    qkv = inputs(kv_heads=2)
    mask = warpfit.create_block_mask(MASKS[name], BATCH, HEADS, LENGTH, LENGTH, "cpu", 32)
    ours = warpfit.flex_attention(*qkv, block_mask=mask, enable_gqa=True, return_lse=True)
    assert_same_with_gradients(ours, dense_attention(*qkv, mask_mod=MASKS[name]), qkv)


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_functions_agree_with_float64(name):
    qkv = inputs()
    mask = warpfit.create_block_mask(causal, None, None, LENGTH, LENGTH, "cpu")
    ours = warpfit.flex_attention(*qkv, SCORE_MODS[name], mask, return_lse=True)
    assert_same_with_gradients(ours, dense_attention(*qkv, SCORE_MODS[name], causal), qkv)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_agrees_with_torchs_flex_attention_on_torchs_block_mask():
    qkv = [x.detach() for x in inputs()]
    mask = torch_flex.create_block_mask(MASKS["documents"], None, None, LENGTH, LENGTH, "cpu", 32)
    options = {"score_mod": SCORE_MODS["soft_cap"], "block_mask": mask, "scale": 0.4}
    torch.testing.assert_close(warpfit.flex_attention(*qkv, **options), torch_flex.flex_attention(*qkv, **options))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", ["prefix_lm", "documents", "neighbourhood", "dilated_window", "block_diffusion"])
def test_masks_with_a_relative_bias_agree_with_torchs_flex_attention(name):
    """Forward only, since torch's has no backward pass on the CPU."""
    qkv, table = [x.detach() for x in inputs()], torch.randn(HEADS, 33)

    def relative(score, b, h, q_idx, kv_idx):
        return score + table[h, (q_idx - kv_idx).clamp(-16, 16) + 16]

    def attend(library):
        mask = library.create_block_mask(MASKS[name], BATCH, HEADS, LENGTH, LENGTH, "cpu", 32)
        return library.flex_attention(*qkv, relative, mask)

    torch.testing.assert_close(attend(warpfit), attend(torch_flex))


def test_captured_tensors_get_gradients():
    qkv = inputs(keys=140)
    relative = torch.randn(33, HEADS, requires_grad=True)
    log_gain = torch.tensor(0.2, requires_grad=True)
    per_batch = torch.randn(BATCH, 140, dtype=torch.float64, requires_grad=True)

    def learned(score, b, h, q_idx, kv_idx):
        bias = relative.T[h, (q_idx - kv_idx).clamp(-16, 16)]
        return score * log_gain.exp() + bias + per_batch[b, kv_idx] * per_batch[0, h]

    ours = warpfit.flex_attention(*qkv, learned, return_lse=True)
    assert_same_with_gradients(ours, dense_attention(*qkv, learned), [*qkv, relative, log_gain, per_batch])


def test_a_tensor_that_both_functions_read():
    qkv = inputs(length=20)
    bias = torch.randn(20, requires_grad=True)
    mods = (lambda s, b, h, q, k: s + bias[k]), (lambda b, h, q, k: bias[k] > -0.5)
    mask = warpfit.create_block_mask(mods[1], None, None, 20, 20, "cpu")
    ours = warpfit.flex_attention(*qkv, mods[0], mask, return_lse=True)
    assert_same_with_gradients(ours, dense_attention(*qkv, *mods), [*qkv, bias])


def test_new_values_are_seen_and_need_no_new_plan():
    qkv = [x.detach() for x in inputs(length=20)]
    state = {"gain": 2.0, "bias": torch.randn(20)}

    def score_mod(score, b, h, q_idx, kv_idx):
        return score * state["gain"] + state["bias"][kv_idx]

    for change in (dict, lambda: state.update(gain=0.5), state["bias"].neg_, lambda: state.update(bias=torch.rand(99))):
        change()
        expected = dense_attention(*qkv, score_mod)[0].float()
        torch.testing.assert_close(warpfit.flex_attention(*qkv, score_mod), expected)
    assert [entry.calls for entry in warpfit.report().entries] == [4]


def test_lists_that_users_write_define_the_mask():
    qkv = inputs(length=32)
    partial = torch.tensor([[[1, 0]]]), torch.tensor([[[[0, 1], [1, 0]]]])
    full = torch.tensor([[[1, 1]]]), torch.tensor([[[[1, 0], [0, 1]]]])
    lists = [x.int() for x in (*partial, *full)]
    mask = torch_flex.BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=16, mask_mod=causal)
    ours = warpfit.flex_attention(*qkv, block_mask=mask, return_lse=True)
    expected = dense_attention(*qkv, mask_mod=lambda b, h, q, k: torch.where(q < 16, (k <= q) | (k >= 16), k < 16))
    assert_same_with_gradients(ours, expected, qkv)


@pytest.mark.parametrize(
    ("mask_mod", "keys", "is_all"),
    [
        (causal, 50, True),
        (lambda b, h, q, k: (q - k).abs() <= 7, 30, True),
        (lambda b, h, q, k: (q + 20 >= k) & (q + 20 - k < 5), 50, True),
        (lambda b, h, q, k: (q - 10 >= k) & (q - k < 15), 20, True),
        (lambda b, h, q, k: q > k, 30, False),
        (lambda b, h, q, k: (q >= k) & (k % 2 == 0), 30, False),
    ],
)
def test_a_band_becomes_the_window(mask_mod, keys, is_all):
    qkv = inputs(length=30, keys=keys)
    ours = warpfit.attention(*qkv, mask_mod=mask_mod, return_lse=True)
    assert ("mask_mod" not in warpfit.report().entries[0].problem) == is_all
    assert_same_with_gradients(ours, dense_attention(*qkv, mask_mod=mask_mod), qkv)


@pytest.mark.parametrize(
    "options",
    [
        {"causal": True},
        {"window": (25, 2)},
        {"alibi_slopes": torch.linspace(0.1, 0.4, HEADS)},
        {"kv_lengths": torch.tensor([50, 31])},
        {"kv_lengths": torch.tensor([50, 31]), "causal": True},
    ],
)
def test_a_band_keeps_its_meaning_beside_other_options(options):
    qkv = inputs(length=30, keys=50)
    keep = (torch.arange(50) - torch.arange(30)[:, None] - 14).abs() <= 9
    ours = warpfit.attention(*qkv, mask_mod=lambda b, h, q, k: (k - q - 14).abs() <= 9, **options)
    torch.testing.assert_close(ours, warpfit.attention(*qkv, mask=keep, **options))


@pytest.mark.skipif(not hasattr(torch_flex, "AuxRequest"), reason="this torch has no AuxRequest")
def test_auxiliary_results():
    q, k, v = inputs(length=20)
    request = torch_flex.AuxRequest(max_scores=True)
    _, aux = warpfit.flex_attention(q, k, v, lambda s, b, h, i, j: s + h, return_aux=request)
    assert aux.lse is None
    torch.testing.assert_close(aux.max_scores, (q @ k.mT / 4).amax(-1) + torch.arange(HEADS)[:, None])
    with pytest.raises(ValueError, match="return_lse and return_aux"):
        warpfit.flex_attention(q, k, v, return_lse=True, return_aux=request)


def test_trains_float32_parameters_under_autocast():
    qkv = inputs(length=20)
    bias = torch.randn(HEADS, 20, requires_grad=True)

    def score_mod(score, b, h, q_idx, kv_idx):
        return score + bias[h, kv_idx]

    with torch.autocast("cpu", torch.float16):
        out = warpfit.flex_attention(*qkv, score_mod)
    assert out.dtype == torch.float16
    expected = dense_attention(*[x.half() for x in qkv], score_mod)[0]
    ours, theirs = [torch.autograd.grad(result.sum(), bias)[0] for result in (out, expected)]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-2)


def test_a_default_device_changes_nothing_and_other_modes_see_the_call():
    qkv, seen = inputs(length=20), []
    mask = warpfit.create_block_mask(causal, None, None, 20, 20, "cpu")

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    with torch.device("meta"):
        ours = warpfit.flex_attention(*qkv, block_mask=mask, return_lse=True)
        assert torch.empty(1).is_meta
        with Watching():
            assert torch.equal(warpfit.flex_attention(*qkv, block_mask=mask), ours[0])
    assert torch.ops.warpfit.attention.default in seen
    assert_same_with_gradients(ours, dense_attention(*qkv, mask_mod=causal), qkv)


def test_compiles_as_one_graph():
    qkv = inputs()
    bias = torch.randn(HEADS, LENGTH, requires_grad=True)
    mask = warpfit.create_block_mask(MASKS["documents"], None, None, LENGTH, LENGTH, "cpu", 32)

    def score_mod(score, b, h, q_idx, kv_idx):
        score = 2 * torch.tanh(score / 2)
        score += bias[h, (q_idx - kv_idx).abs()].to(score.dtype)
        return torch.where(~(kv_idx > 100), score, 1 / (h + 1))

    def layer(q, k, v):
        return warpfit.flex_attention(q, k, v, score_mod, mask, return_lse=True)

    ours = torch.compile(layer, fullgraph=True, backend="aot_eager")(*qkv)
    assert_same_with_gradients(ours, dense_attention(*qkv, score_mod, MASKS["documents"]), [*qkv, bias])


def test_bad_arguments_are_named():
    q, k, v = inputs(length=20)
    with pytest.raises(ValueError, match=r"block_mask has shape \[1, 1, 20, 21\]; expected \[2, 4, 20, 20\]"):
        warpfit.flex_attention(q, k, v, block_mask=warpfit.create_block_mask(causal, None, None, 20, 21, "cpu"))
    with pytest.raises(TypeError, match="block_mask is a Tensor"):
        warpfit.flex_attention(q, k, v, block_mask=torch.ones(20, 20))
    with pytest.raises(ValueError, match="enable_gqa=True"):
        warpfit.flex_attention(q, k[:, :2], v[:, :2])
    with pytest.raises(ValueError, match="query has shape"):
        warpfit.flex_attention(q[0], k, v)
