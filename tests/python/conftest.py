import os

import pytest
import torch
from hypothesis import HealthCheck, settings

import warpfit

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Tests use few of an encoder's batch shapes.
os.environ.setdefault("WARPFIT_COMPILE_AHEAD", "0")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if item.get_closest_marker("traces_transformers") and torch.__version__ < "2.7":
        pytest.skip("this torch cannot compile transformers' models as one graph")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    warpfit.reset_report()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """CI's torch has everything. Under an older one, a test of what it lacks is skipped."""
    try:
        return (yield)
    except NotImplementedError as error:
        if not hasattr(torch, "float8_e8m0fnu") and "needs PyTorch 2.7" in str(error):
            pytest.skip(str(error))
        raise
