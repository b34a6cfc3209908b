"""Two ranks over gloo, on loopback, in one launch of torchrun. two_ranks.py has the cases."""

import json
import socket
from inspect import signature

import pytest
import torch

import two_ranks
from checkpoint_writer import SCHEMES, tiny, write
from reference import run_python

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="transformers cannot shard under this torch")

CHECKPOINTS = {
    "plain": ("llama", None, {"attention_bias": True, "mlp_bias": True}),
    "plain experts": ("qwen3_moe", None, {}),
    "blocks": ("llama", "blocks", {"attention_bias": True}),
    "three blocks": ("llama", "blocks", {"intermediate_size": 384}),
    "mxfp8": ("llama", "mxfp8", {}),
    "nvfp4": ("llama", "nvfp4", {}),
    "static experts": ("qwen3_moe", "static", {}),
    "nvfp4 experts": ("qwen3_moe", "nvfp4", {}),
    "gpt-oss": ("gpt_oss", "gpt-oss", {}),
}


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for name, (kind, scheme, changes) in CHECKPOINTS.items():
        exact = write(tiny(kind, **changes), folder / name, *SCHEMES.get(scheme, (lambda *_: None, None)))
        exact.save_pretrained(folder / name / "exact")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("WARPFIT_CACHE_DIR", str(folder / "cache"))
        run_python("-m", "torch.distributed.run", *launch, two_ranks.__file__, str(folder))
    return [json.loads((folder / f"rank {rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("case", two_ranks.CASES)
def test_two_ranks(case, failures):
    if case.startswith("transformers_plan") and "tp_plan" in signature(two_ranks.apply_tensor_parallelism).parameters:
        pytest.skip("this transformers shards only while it loads")
    for of_rank in failures:
        if of_rank[case] is not None:
            pytest.fail(of_rank[case], pytrace=False)
