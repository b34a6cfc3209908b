"""What the GPU tests of attention share. WARPFIT_AS runs them all as another GPU."""

from contextlib import contextmanager

import pytest
import torch

import warpfit

FAMILIES = ("wgmma", "mma", "simt", "cudnn")


def on_gpu(call):
    """Strides are kept, and what was trained is a leaf."""
    return {
        name: value.detach().cuda().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value
        for name, value in call.items()
    }


def usual_dtype():
    """The widest that this GPU's tensor cores take."""
    return torch.bfloat16 if "bf16_tensor_cores" in warpfit.features("cuda") else torch.float16


def ran():
    """The entries of this test's attention calls."""
    return [entry for entry in warpfit.report().entries if entry.op.startswith("attention")]


def assert_ran_on(*families):
    assert ran()
    assert all(entry.family in families and entry.fell_back_from is None for entry in ran()), warpfit.report()


@contextmanager
def alone(family):
    """Skips the test if the family refuses a call. simt refuses none, and a kernel that fails is no refusal."""
    try:
        with warpfit.only(family):
            yield
    except RuntimeError as error:
        if family == "simt" or "no family can run it" not in str(error) or "failed: " in str(error):
            raise
        pytest.skip(f"{family} does not take it")
    assert all(entry.family == family for entry in ran())


@contextmanager
def rehearsed(gpu):
    """Skips the test on a GPU that is too old to stand in for all of them."""
    with warpfit.rehearse(None):
        own = set(warpfit.features("cuda"))
    if "wgmma" not in own and "fp8_mma" not in own:
        pytest.skip("these rehearsals need a GPU with FP8")
    with warpfit.rehearse(gpu):
        yield
