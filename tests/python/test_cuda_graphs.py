import pytest
import torch

import reference
import warpfit
from reference import assert_best_family, assert_close, fp8_exact, layer, run_python

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("rows", [4, 260])
@pytest.mark.parametrize("fp8", [False, True])
def test_first_call_in_capture_and_replay_on_new_values(fp8, rows):
    """No other test has this N and K, so the kernel is planned and loaded during the capture."""
    x, weight, bias = layer("cuda", (rows,), n=384, k=2048)
    weight = warpfit.quantize(weight, "fp8") if fp8 else weight
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = warpfit.linear(x, weight, bias)
    for _ in range(2):
        x.copy_(fp8_exact(*x.shape, device="cuda"))
        graph.replay()
        assert_close(out, reference.linear(x, weight, bias))
    assert_best_family("cuda")


def test_first_call_of_the_process_in_capture():
    script = """
import torch, warpfit
x, weight = torch.ones(5, 384, device="cuda").bfloat16(), torch.ones(256, 384, device="cuda").bfloat16()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = warpfit.linear(x, weight)
graph.replay()
print(out.unique().tolist())
"""
    assert run_python("-c", script).strip() == "[384.0]"


def test_training_step_in_a_graph():
    leaves = layer("cuda", (3, 64), grad=True)

    def step():
        return torch.autograd.grad(warpfit.linear(*leaves, activation="silu", gated=True).sum(), leaves)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        expected = step()
    with torch.cuda.graph(graph, stream=stream):
        gradients = step()
    graph.replay()
    torch.cuda.synchronize()
    assert all(map(torch.equal, gradients, expected))
