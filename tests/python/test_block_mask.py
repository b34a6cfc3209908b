import pytest
import torch
from torch.nn.attention import flex_attention as torch_flex

import warpfit
from flex_functions import BATCH, HEADS, LENGTH, MASKS, causal, masks_on


@pytest.mark.parametrize("block", [128, 16, (10, 50)])
@pytest.mark.parametrize("name", MASKS)
def test_every_list_is_torchs(name, block, device):
    arguments = masks_on(device)[name], BATCH, HEADS, LENGTH - 20, LENGTH, device, block
    ours, theirs = warpfit.create_block_mask(*arguments), torch_flex.create_block_mask(*arguments)
    assert isinstance(ours, torch_flex.BlockMask)
    for our_part, their_part in zip(ours.as_tuple(), theirs.as_tuple(), strict=True):
        if isinstance(their_part, torch.Tensor):
            torch.testing.assert_close(our_part, their_part, rtol=0, atol=0)
        else:
            assert our_part == their_part


def test_a_mask_too_large_to_visit(device):
    mask = warpfit.create_block_mask(causal, None, None, 2**20, 2**20, device, 2**12)
    assert mask.kv_num_blocks.flatten().tolist() == [1] * 256
    assert mask.full_kv_num_blocks.flatten().tolist() == list(range(256))


def test_full_blocks_can_stay_with_the_partial_ones(device):
    mask = warpfit.create_block_mask(causal, None, None, 48, 48, device, 16, separate_full_blocks=False)
    assert mask.kv_num_blocks.flatten().tolist() == [1, 2, 3]
    assert mask.full_kv_indices is None


@pytest.mark.parametrize("from_cpu", [False, True])
def test_captured_tensors_and_the_result_may_be_on_any_device(device, from_cpu):
    ids = torch.arange(64, device="cpu" if from_cpu else device) // 32
    mask = warpfit.create_block_mask(lambda b, h, q, k: ids[q] == ids[k], 1, 1, 64, 64, device, 32)
    assert mask.full_kv_indices.device.type == device
    assert mask.to_dense().flatten().tolist() == [1, 0, 0, 1]


@pytest.mark.gpu
@pytest.mark.parametrize(("length", "block"), [(5000, (16, 24)), (131072, 128)])
def test_long_masks_are_the_same_on_the_gpu_and_wait_for_nothing(length, block):
    ids = torch.randperm(999)[torch.arange(length) // (length // 64) * 7 % 999]

    def make(ids):
        def mask_mod(b, h, q, k):
            return (ids[q] == ids[k]) & (q + 300 * h >= k)

        return warpfit.create_block_mask(mask_mod, None, 2, length, length, ids.device, block)

    on_gpu = ids.cuda()
    make(on_gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        ours = make(on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for our_part, their_part in zip(ours.as_tuple(), make(ids).as_tuple(), strict=True):
        assert not isinstance(our_part, torch.Tensor) or torch.equal(our_part.cpu(), their_part)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"Q_LEN": 0}, ValueError, "Q_LEN is 0"),
        ({"H": 2.0}, TypeError, "H is a float"),
        ({"BLOCK_SIZE": (1, 2, 3)}, ValueError, "BLOCK_SIZE"),
        ({"mask_mod": None}, TypeError, "mask_mod is None"),
        ({"mask_mod": lambda b, h, q, k: q - k}, TypeError, "mask_mod returns an integer"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        warpfit.create_block_mask(**{"mask_mod": causal, "B": 1, "H": 1, "Q_LEN": 8, "KV_LEN": 8} | change)
