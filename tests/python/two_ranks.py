"""What each of torchrun's two ranks runs for test_distributed.py. It writes each case's outcome to a file."""

import copy
import json
import os
import subprocess
import sys
import traceback
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from transformers.distributed import DistributedConfig
from transformers.distributed.tensor_parallel import apply_tensor_parallelism

import warpfit

IDS = torch.arange(3, 27).view(2, 12)
accelerate = partial(warpfit.accelerate, force=True)


def assert_near(actual, expected, what, tolerance=1e-4):
    if isinstance(actual, DTensor):
        actual = actual.redistribute(placements=[Replicate()]) if actual.placements[0].is_partial() else actual
        expected = distribute_tensor(expected, MESH, actual.placements, src_data_rank=None).to_local()
        actual = actual.to_local()
    assert (actual.float() - expected).norm() <= tolerance * expected.norm(), f"{what} differs"


def assert_ours(forward, *ops):
    """Every product and attention call of `forward` is warpfit's."""
    warpfit.reset_report()
    functional = torch.nn.functional
    with (
        mock.patch.object(functional, "linear", wraps=functional.linear) as linear,
        mock.patch.object(functional, "scaled_dot_product_attention", side_effect=AssertionError),
    ):
        forward()
    assert linear.call_count == 0
    assert set(ops) <= {entry.op for entry in warpfit.report().entries}


def assert_trains_like(stock, model, ids=IDS, tolerance=1e-4):
    """`model` sees `ids`, and must get the gradients that `stock` gets from the whole batch."""
    stock(IDS, labels=IDS).loss.backward()
    model(ids, labels=ids).loss.backward()
    expected = dict(stock.named_parameters())
    for name, each in getattr(model, "module", model).named_parameters():
        if each.requires_grad:
            assert_near(each.grad, expected[name].grad, f"the gradient of {name}", tolerance)
    with torch.no_grad():
        assert_near(model(IDS).logits, stock(IDS).logits, "the logits", tolerance)


def ddp(model):
    sends = not getattr(model, "is_quantized", False)  # gloo has no FP8.
    return torch.nn.parallel.DistributedDataParallel(model, init_sync=sends, broadcast_buffers=sends)


def fsdp(model, **options):
    packed = {each for each in model.parameters() if not each.is_floating_point()}  # FSDP2 has no integers.
    for part in (*model.model.layers, model.lm_head, model):
        fully_shard(part, mesh=MESH, ignored_params=packed, **options)
    return model


def fsdp_in_fp16(model):
    return fsdp(model, mp_policy=MixedPrecisionPolicy(torch.float16))


def torch_plan(model):
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    plan |= {"mlp.gate_proj": ColwiseParallel(), "mlp.up_proj": ColwiseParallel()}
    plan |= {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for layer in model.model.layers:
        parallelize_module(layer, MESH, plan, src_data_rank=None)
    return parallelize_module(model, MESH, {"lm_head": ColwiseParallel(output_layouts=Replicate())})


def transformers_plan(model):
    return apply_tensor_parallelism(model, MESH)


def batch_for(parallelize):
    return IDS.chunk(2)[dist.get_rank()] if parallelize in (ddp, fsdp, fsdp_in_fp16) else IDS


def exact(name):
    return transformers.AutoModelForCausalLM.from_pretrained(FOLDER / name / "exact")


def plain(parallelize, accelerate_first):
    stock = exact("plain")
    model = copy.deepcopy(stock)
    model = parallelize(accelerate(model)) if accelerate_first else accelerate(parallelize(model))
    assert_trains_like(stock, model, batch_for(parallelize))
    for grad in (True, False):
        with torch.set_grad_enabled(grad):
            assert_ours(lambda: model(IDS), "linear", "attention")


def sequence_parallel():
    """With uneven shards, and a layer whose weight is whole on each rank."""
    nn = torch.nn
    stock = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 15), nn.GELU(), nn.Linear(15, 8))
    by_token = Shard(1)
    plan = {"0": SequenceParallel(), "1": SequenceParallel()}
    plan["2"] = ColwiseParallel(input_layouts=by_token, use_local_output=False)
    plan["4"] = RowwiseParallel(output_layouts=by_token)
    model = parallelize_module(accelerate(copy.deepcopy(stock)), MESH, plan)
    x = torch.randn(2, 6, 8)
    mine = x.chunk(2, 1)[dist.get_rank()]
    stock(x).square().sum().backward()
    model(mine).square().sum().backward()
    for (name, each), expected in zip(model.named_parameters(), stock.parameters(), strict=True):
        assert_near(each.grad, expected.grad, name)
    assert_ours(lambda: model(mine), "linear")


def loaded_in_shards(name, experts=False):
    config = DistributedConfig(tp_size=2, enable_expert_parallel=experts)
    stock, model = exact(name), warpfit.from_pretrained(FOLDER / name, distributed_config=config, force=True)
    sizes = {each.itemsize for each in model.parameters() if isinstance(each, DTensor)}
    assert min(sizes) == (4 if name.startswith("plain") else 1)
    assert_trains_like(stock, model)
    assert_ours(lambda: model(IDS), "linear", "attention", *["grouped_linear"] * (name != "blocks"))
    if not experts:
        return  # gloo has no FP8, and torch cannot gather the halves of a gate and its up.
    model.save_pretrained(again := FOLDER / name / "again")
    dist.barrier()
    with torch.no_grad():
        assert_near(warpfit.from_pretrained(again)(IDS).logits, stock(IDS).logits, "the saved model")


def quantized(parallelize, name, tolerance=1e-4):
    model = parallelize(warpfit.from_pretrained(FOLDER / name, force=True))
    assert_trains_like(exact(name), model, batch_for(parallelize), tolerance)
    assert_ours(lambda: model(IDS), "linear", "attention")


def split_blocks():
    """The second rank's half of K starts inside a block."""
    with pytest.raises(ValueError, match="multiple of 128") if dist.get_rank() else nullcontext():
        warpfit.from_pretrained(FOLDER / "three blocks", distributed_config=DistributedConfig(tp_size=2))


def shared_cache():
    """Each rank compiles a kernel of its own, and then finds the other's."""

    def precompile(rank):
        shape = ["linear", "--m", "16", "--n", "256", "--k", "256", "--dtype", ("fp16", "bf16")[rank], "--gpu", "a100"]
        command = Path(__file__).parents[2] / "build/bin/warpfit"
        subprocess.run([command, "precompile", *shape, "-o", FOLDER / str(dist.get_rank())], check=True)
        dist.barrier()
        entries = {each.name: each.stat().st_ino for each in Path(os.environ["WARPFIT_CACHE_DIR"]).glob("*.warpfit")}
        dist.barrier()
        return entries

    compiled = precompile(dist.get_rank())
    assert len(compiled) >= 2
    assert precompile(1 - dist.get_rank()) == compiled


CASES = {
    f"{each.__name__}, accelerated {'first' if first else 'last'}": partial(plain, each, first)
    for each in (ddp, fsdp, torch_plan, transformers_plan)
    for first in (True, False)
}
CASES |= {
    f"{each.__name__} of {name}": partial(quantized, each, name)
    for each in (ddp, fsdp, torch_plan, transformers_plan)
    for name in ("blocks", "mxfp8" if each is torch_plan else "nvfp4")  # It would send NVFP4's scales, in FP8.
}
CASES |= {
    f"{name} loaded in shards{' by expert' * experts}": partial(loaded_in_shards, name, experts)
    for name, experts in [
        ("plain experts", False),
        ("blocks", False),
        ("static experts", False),
        ("nvfp4 experts", False),
        ("nvfp4 experts", True),
        ("gpt-oss", True),
    ]
}
CASES["fsdp of blocks in fp16"] = partial(quantized, fsdp_in_fp16, "blocks", 1e-2)
CASES |= {each.__name__: each for each in (sequence_parallel, split_blocks, shared_cache)}

if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    MESH = init_device_mesh("cpu", (2,))
    transformers.logging.disable_progress_bar()
    failures = {}
    for case in sys.argv[2:] or CASES:
        torch.manual_seed(0)
        try:
            CASES[case]()
            failures[case] = None
        except Exception:
            failures[case] = traceback.format_exc()
        (FOLDER / f"rank {dist.get_rank()}.json").write_text(json.dumps(failures))
    dist.destroy_process_group()
