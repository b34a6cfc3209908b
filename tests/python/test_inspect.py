import pytest

import warpfit


@pytest.fixture
def ptx(tmp_path):
    path = tmp_path / "kernel.ptx"
    path.write_text(".version 8.7\n.target sm_80\n.address_size 64\n.visible .entry _Z4idlev() { ret; }\n")
    return path


def test_it_gives_the_commands_answer_as_data(ptx):
    old, new = warpfit.inspect(ptx, gpu="t4,h100", driver=12.8)["verdicts"]
    assert (old["verdict"], old["files"][0]["kernels"], new["verdict"]) == ("fails", ["idle()"], "jit")
    assert warpfit.inspect([str(ptx), ptx.parent], gpu=["t4", 9.0], driver="12.8")["verdicts"][1]["verdict"] == "jit"
    assert warpfit.inspect(ptx, gpu="h100", driver=12.4)["verdicts"][0]["verdict"] == "fails"
    assert len(warpfit.inspect(ptx, gpu="all")["verdicts"]) > 10


def test_progress_can_end_it(ptx):
    def interrupt(what):
        raise InterruptedError(what)

    with pytest.raises(InterruptedError, match=r"kernel\.ptx"):
        warpfit.inspect(ptx, gpu="t4", progress=interrupt)


def test_bad_arguments_are_named(ptx):
    with pytest.raises(ValueError, match="absent: No such file"):
        warpfit.inspect(ptx.with_name("absent"), gpu="t4")
    with pytest.raises(ValueError, match="no CUDA code"):
        warpfit.inspect(gpu="t4")
    with pytest.raises(TypeError, match="paths holds 3"):
        warpfit.inspect(3, gpu="t4")
    with pytest.raises(ValueError, match="kernels is -1"):
        warpfit.inspect(ptx, gpu="t4", kernels=-1)
