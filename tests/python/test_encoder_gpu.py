"""Encoders' graphs, and their kernels on this GPU and as a T4."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warpfit
from encoder_models import LAYERS, assert_matches, batch, calls, pair
from reference import assert_best_family, run_python
from warpfit._models.encoder import graphs

pytestmark = pytest.mark.gpu

FAMILIES = ["ModernBert", "Bert"]
# Padded in a graph, packed in a graph, and packed with no graph.
SHAPES = [([50, 20, 33], 50), ([300, 7, 120, 64, 1], 300), ([1000, 999, 1000, 640, 1000], 1000)]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def graph_count(model):
    return sum(graph is not None for graph in model.warpfit_runner()._graphs._graphs.values())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("gpu", "dtype"), [(None, torch.float16), ("t4", torch.float16), (None, torch.bfloat16)])
def test_first_calls_captures_and_replays_match_and_are_reported(family, gpu, dtype):
    with warpfit.rehearse(gpu):
        if dtype == torch.bfloat16 and "bf16_tensor_cores" not in warpfit.features("cuda"):
            pytest.skip("no bf16 tensor cores")
        model, stock = pair(family, "cuda", dtype)
        for lengths, length in SHAPES:
            for padding in ("right", "right", "right", "left", "holes", None):
                inputs = batch(lengths, length, padding, "cuda")
                warpfit.reset_report()
                assert_matches(model(**inputs), stock, inputs)
                assert calls("attention") == LAYERS
                assert calls("linear") >= 4 * LAYERS
                assert {entry.family for entry in warpfit.report().entries if entry.op == "attention"} <= {
                    "wgmma",
                    "mma",
                }
                assert_best_family("cuda")
    assert graph_count(model) >= 2


@pytest.mark.parametrize(("lengths", "length"), SHAPES[:2])
def test_results_are_never_overwritten(lengths, length):
    model, stock = pair("ModernBert", "cuda")
    batches = [batch(lengths, length, device="cuda") for _ in range(4)]
    with torch.inference_mode():
        outputs = [model(**inputs) for inputs in batches]
    outputs += [model(**inputs) for inputs in batches]
    for output, inputs in zip(outputs, batches * 2, strict=True):
        assert_matches(output, stock, inputs)
    assert torch.equal(outputs[0][0], outputs[4][0])
    assert graph_count(model) == 1


def test_small_batches_never_wait_for_the_gpu():
    model, _ = pair("ModernBert", "cuda")
    inputs = batch(*SHAPES[0], device="cuda")
    model(**inputs), model(**inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert model(**inputs)[0].shape == (3, 50, 128)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_graphs_and_their_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 3)
    model, stock = pair("ModernBert", "cuda")
    reserved = []
    for _ in range(3):
        for length in (20, 40, 70, 100, 130):
            inputs = batch([length], length, device="cuda")
            model(**inputs)
            assert_matches(model(**inputs), stock, inputs)
        reserved.append(torch.cuda.memory_reserved())
    assert graph_count(model) == 3
    assert reserved[2] == reserved[1]


def test_moving_the_model_frees_its_memory_and_stays_right():
    model, stock = pair("ModernBert", "cuda")
    inputs = batch(*SHAPES[0], device="cuda")
    for _ in range(2):
        for _ in range(3):
            assert_matches(model(**inputs), stock, inputs)
        held = torch.cuda.memory_allocated()
        model.cpu()
        assert held - torch.cuda.memory_allocated() > sum(parameter.nbytes for parameter in model.parameters())
        torch.cuda.empty_cache()
        model.cuda()


def test_a_replay_waits_for_the_last_one_on_another_stream():
    model, _ = pair("ModernBert", "cuda")
    inputs = batch(*SHAPES[0], device="cuda")
    for _ in range(3):
        model(**inputs)
    torch.cuda.synchronize()
    slow, quick = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(slow):
        torch.cuda._sleep(2 * 10**8)
        awake = slow.record_event()
        model(**inputs)
    with torch.cuda.stream(quick):
        model(**inputs)
    quick.synchronize()
    assert awake.query()


@pytest.mark.parametrize("is_warm", [False, True])
def test_threads_and_streams(is_warm):
    model, stock = pair("ModernBert", "cuda")
    batches = [batch(*SHAPES[index % 2], device="cuda") for index in range(24)]
    for inputs in batches[: 4 * is_warm]:
        model(**inputs)
    torch.cuda.synchronize()

    def serve(inputs):
        with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
            output = model(**inputs)
        torch.cuda.synchronize()
        return output

    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(serve, batches))
    for output, inputs in zip(outputs, batches, strict=True):
        assert_matches(output, stock, inputs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("lengths", "length"), SHAPES[:2])
def test_inside_the_users_own_capture(family, lengths, length):
    model, stock = pair(family, "cuda")
    inputs = batch(lengths, length, None, "cuda") | {"attention_mask": torch.ones(len(lengths), length, device="cuda")}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(**inputs)
    for padding in ("right", "holes"):
        for name, tensor in batch(lengths, length, padding, "cuda").items():
            inputs[name].copy_(tensor)
        graph.replay()
        assert_matches(output, stock, inputs)


def test_a_new_shape_compiles_nothing(tmp_path):
    script = f"""
import os, pathlib
os.environ |= {{"WARPFIT_CACHE_DIR": "{tmp_path}", "WARPFIT_COMPILE_AHEAD": "1"}}
import torch
from encoder_models import batch, pair
model, _ = pair("ModernBert", "cuda")
with torch.no_grad():
    for rows, length in (1, 5), (1, 300), (3, 100), (7, 333), (50, 31), (9, 1000), (300, 200):
        model(**batch([length - row % length for row in range(rows)], length, device="cuda"))
        print(len(list(pathlib.Path("{tmp_path}").glob("*.warpfit"))))
"""
    (count,) = set(run_python("-c", script).split())
    assert int(count) > 0
