import pytest
from command import answer


@pytest.fixture(scope="module")
def runs_of():
    runs = answer("run")["runs"]
    return lambda case: [run for run in runs if run["case"] == case]


def test_new_chip(runs_of):
    """FP8 block-scale linear is right here, and capability 10.7 gets a kernel that an older compiler can build."""
    runs = runs_of("New chip")
    assert [(run["m"], run["k"], run["n"]) for run in runs] == [(12, 512, 1024), (1, 7168, 2048), (128, 7168, 2048)]
    for run in runs:
        assert "fp8" in run["problem"]
        assert 0 < run["error"] <= run["tolerance"] < 0.01
        (plan,) = run["explain"]["plans"]
        assert (plan["capability"], run["explain"]["nvrtc"]) == ("10.7", "13.0")
        assert plan["chosen"]["family"] == "mma"
        assert plan["chosen"]["target"] in ("sm_100f", "sm_100")


def test_small_gpu(runs_of):
    """ModernBERT-base's GEMMs are right here, and a T4 and an A10 get plans whose times can be compared."""
    runs = runs_of("Small GPU")
    assert [(run["n"], run["k"]) for run in runs] == [(2304, 768), (768, 768), (2304, 768), (768, 1152)]
    for run in runs:
        assert 0 < run["error"] <= run["tolerance"] < 0.002
        t4, a10 = run["explain"]["plans"]
        assert (t4["sms"], a10["sms"]) == (40, 72)
        assert t4["chosen"]["estimated_us"] > a10["chosen"]["estimated_us"]
    assert {plan["chosen"]["family"] for plan in runs[2]["explain"]["plans"]} == {"mma"}


def test_bad_build(runs_of):
    """With no usable compiler, Ada keeps its tensor cores. tests/ops/bad_build_test.cpp spoils a real one's images."""
    linear, attention = runs_of("Bad build")
    assert 0 < linear["error"] <= linear["tolerance"] < 0.01
    assert 0 < attention["error"] <= attention["tolerance"] < 0.13
    assert "e4m3" in attention["problem"]
    for run in (linear, attention):
        (plan,) = run["explain"]["plans"]
        assert (plan["chosen"]["family"], plan["chosen"]["image"]) == ("mma", "bundled")


def test_old_gpu(runs_of):
    """Flex attention is right here in both directions, and a T4 and a V100 run it on their tensor cores."""
    runs = runs_of("Old GPU")
    assert [run["op"] for run in runs] == ["attention", "attention_backward"]
    for run in runs:
        assert "fp16, score_mod, mask_mod" in run["problem"]
        assert 0 < run["error"] <= run["tolerance"] < 0.005
        chosen = [(plan["chosen"]["family"], plan["chosen"]["target"]) for plan in run["explain"]["plans"]]
        assert chosen == [("mma", "sm_75"), ("mma", "sm_70")]


def test_sibling_chip(runs_of):
    """Masked, block-scaled grouped GEMM is right here, and capability 10.3 runs the kernels that 10.0 does."""
    runs = runs_of("Sibling chip")
    assert [run["problem"].split(", ")[3] for run in runs] == ["nvfp4 weights", "mxfp8 weights", "fp8 weights"]
    for run in runs:
        assert run["op"] == "grouped_linear"
        assert 0 < run["error"] <= run["tolerance"] < 0.01
        first, sibling = run["explain"]["plans"]
        assert (first["capability"], sibling["capability"]) == ("10.0", "10.3")
        assert first["chosen"]["family"] == sibling["chosen"]["family"] == "mma"
        assert sibling["chosen"]["target"].startswith("sm_10")
