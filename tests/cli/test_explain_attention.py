import pytest
from command import answer, refusal

SHAPE = ["explain", "attention", "--heads", 8, "--seq", 1024, "--head-dim", 64]


def estimate(*options):
    (plan,) = answer(*SHAPE, "--gpu", "cpu", *options)["plans"]
    assert plan["chosen"]["family"] == "cpu"
    return plan["chosen"]["estimated_us"]


def test_the_estimate_follows_the_work():
    assert estimate("--window", "64,0") < estimate("--causal") < estimate("--window=-1,-1") < estimate("--backward")


def test_each_gpu_gets_a_fused_kernel():
    found = answer(*SHAPE, "--dtype", "fp8", "--kv-heads", 2, "--gpu", "t4,l4,gtx1660")
    assert (found["op"], found["problem"]) == ("attention", "q [1, 8, 1024, 64], k and v [1, 2, 1024, 64], e4m3")
    assert [plan["chosen"]["family"] for plan in found["plans"]] == ["mma", "mma", "simt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kv-heads", 3], "kv-heads is 3; expected a divisor of heads, 8"),
        (["--batch", 0], "batch is 0"),
        (["--window", "1,x"], "window is 'x'"),
        (["--dtype", "int8"], "dtype is 'int8'; expected fp16, bf16, fp32 or fp8"),
        (["--dtype", "fp8", "--backward"], "FP8 attention is forward only"),
    ],
)
def test_bad_shapes(options, message):
    assert message in refusal(*SHAPE, *options)
