"""Builds one kernel of the cutlass module as a user would, and one that must be refused."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULE = "libwarpfit-cutlass.so"

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvcc") or Path("/usr/local/cuda/bin/nvcc").exists()), reason="no nvcc"
)


def build(folder, target):
    choices = [f"-DWARPFIT_TARGETS={target}", "-DWARPFIT_FORMATS=fp8", "-DWARPFIT_OUTPUTS=bf16"]
    command = [ROOT / "scripts/cutlass", "--in", folder, *choices]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def test_a_kernel_for_a_family_is_proved_and_waits_for_selftest(tmp_path):
    built = build(tmp_path, "sm_100f")
    assert built.returncode == 0, built.stdout
    call = "linear --m 1024 --n 2048 --k 7168 --format fp8"
    answer = subprocess.check_output(
        [ROOT / "build/bin/warpfit", "explain", *call.split(), "--gpu", "b200,b300,rubin,rtx5090", "--json"],
        env=os.environ | {"WARPFIT_CUTLASS": str(tmp_path / MODULE), "WARPFIT_CACHE_DIR": "off"},
    )
    plans = json.loads(answer)["plans"]
    *family, other = [each["reason"] for plan in plans for each in plan["rejected"] if each["family"] == "cutlass"]
    assert [plan["chosen"]["family"] for plan in plans] == ["mma"] * 4
    assert ["evidence is only compiled" in reason for reason in family] == [True] * 3
    assert "built for sm_100f, has no fp8 kernel" in other


def test_a_target_that_cutlass_does_not_know_is_refused(tmp_path):
    # CUTLASS makes a stub for it, as it does for sm_107f, which takes a newer nvcc.
    built = build(tmp_path, "sm_121")
    assert built.returncode != 0
    said = " ".join(built.stdout.split())
    assert "sm_121_fp8_bf16 is refused" in said
    assert "its PTX lacks mma.sync" in said
    assert "`warpfit inspect` says stub" in said
    assert not (tmp_path / MODULE).exists()
