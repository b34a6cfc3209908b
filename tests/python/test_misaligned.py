"""A safetensors file with an unpadded header is mapped with its elements at any address. Many on the Hub are so."""

import pytest
import torch
from torch import randn

import warpfit
from checkpoint_writer import tiny, written


def misaligned(tensor):
    moved = torch.frombuffer(bytearray(1) + tensor.numpy().tobytes(), dtype=tensor.dtype, offset=1)
    assert moved.data_ptr() % 2
    return moved.view(tensor.shape)


def biased_attention(q, k, v, sinks, bias):
    return warpfit.attention(q, k, v, sinks=sinks, score_mod=lambda score, b, h, i, j: score + bias[j])


def quantized_linear(x, weight):
    return warpfit.linear(x, warpfit.quantize(weight, "fp8"))


def grouped_linear(x, weight, offsets):
    return warpfit.grouped_linear(x, weight, offsets=offsets)


CALLS = {
    warpfit.linear: lambda: (randn(2, 3, 8), randn(6, 8), randn(6)),
    quantized_linear: lambda: (randn(3, 8), randn(6, 8)),
    grouped_linear: lambda: (randn(5, 8), randn(2, 6, 8), torch.tensor([2, 5], dtype=torch.int32)),
    warpfit.moe: lambda: (randn(3, 8), torch.randint(2, (3, 1)), randn(3, 1), randn(2, 12, 8), randn(2, 8, 6)),
    biased_attention: lambda: (*randn(3, 1, 2, 5, 8), randn(2), randn(5)),
    warpfit.layer_norm: lambda: (randn(3, 8), randn(8), randn(8)),
    warpfit.rotary: lambda: (randn(3, 2, 8), randn(3, 4), randn(3, 4)),
    warpfit.cross_entropy: lambda: (randn(3, 8), torch.tensor([1, 7, 0])),
}


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_operations_give_the_same_results_and_gradients(call):
    def results(tensors):
        trained = tensors[:1] if call in (quantized_linear, warpfit.rotary) else tensors
        leaves = [each.requires_grad_() for each in trained if each.is_floating_point()]
        out = call(*tensors)
        return out, torch.autograd.grad(out.square().sum(), leaves)

    tensors = CALLS[call]()
    torch.testing.assert_close(results([misaligned(each) for each in tensors]), results(tensors), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("kind", "scheme"), [("llama", None), ("llama", "static"), ("qwen3_moe", "blocks"), ("mixtral", "nvfp4")]
)
@torch.no_grad()
def test_a_checkpoint_with_an_unpadded_header(kind, scheme, tmp_path):
    written(tmp_path, kind, scheme) if scheme else tiny(kind).save_pretrained(tmp_path)
    ids, file = torch.arange(23, 47).view(2, 12), tmp_path / "model.safetensors"
    expected = warpfit.from_pretrained(tmp_path, force=True)(ids).logits
    stored = file.read_bytes()
    length = int.from_bytes(stored[:8], "little")
    file.unlink()  # It may still be mapped.
    file.write_bytes((length + 1).to_bytes(8, "little") + stored[8 : 8 + length] + b" " + stored[8 + length :])
    torch.testing.assert_close(warpfit.from_pretrained(tmp_path, force=True)(ids).logits, expected)
