from pathlib import Path

import pytest
from source_rules import architecture_numbers, wrong_includes

REPOSITORY = Path(__file__).parents[2]
HEADERS = [
    "include/warpfit/device.hpp",
    "src/hardware/target.hpp",
    "src/jit/kernel.hpp",
    "src/plan/family.hpp",
    "src/ops/matrix.hpp",
    "kernels/parts/types.hpp",
    "cli/table.hpp",
]


def plant(root, path, text):
    for name, content in [*((header, "") for header in HEADERS), (path, text)]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def test_only_hardware_knows_an_architecture_number():
    assert architecture_numbers(REPOSITORY) == []


def test_includes_point_one_way():
    assert wrong_includes(REPOSITORY) == []


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("src/ops/a.cpp", 'return Target{"sm_90a"};'),
        ("src/jit/a.cpp", 'add("--gpu-architecture=compute_80");'),
        ("src/jit/a.cpp", 'add("// ", "sm_100f");'),
        ("src/plan/a.cpp", "if (is_sm90(device)) return;"),
        ("kernels/gemm/a.cuh", "#if __CUDA_ARCH__ >= 900"),
        ("kernels/built_in/a.cu", "#ifdef __CUDA_ARCH_FEAT_SM90_ALL"),
        ("include/warpfit/a.hpp", "return device.capability.major >= 9;"),
        ("src/plan/a.cpp", "return device.capability < Version{8, 0};"),
        ("src/plan/a.cpp", "return device.capability == Version{.major = 9};"),
        ("cli/a.cpp", "return 9 == device.capability.major;"),
        ("cli/a.cpp", "return Version{8, 9} <= Device::current().capability;"),
        ("python/warpfit/a.py", "if torch.cuda.get_device_capability(0) >= (9, 0): pass"),
        ("python/warpfit/a.py", "if torch.cuda.get_device_capability()[0] == 9: pass"),
        ("python/warpfit/a.py", "if capability in [(9, 0), (10, 0)]: pass"),
        ("python/warpfit/a.py", "target = '#sm_75'"),
    ],
)
def test_a_planted_architecture_number_is_found(tmp_path, path, line):
    (found,) = architecture_numbers(plant(tmp_path, path, f"\n{line}\n"))
    assert found.startswith(f"{path}:2:")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("src/hardware/a.cpp", 'if (capability.major == 9) return "sm_90a";'),
        ("src/ops/a.cpp", '// Such as "sm_90a".\n/* or\ncompute_80 */'),
        ("src/ops/a.cpp", 'if (device.sms >= 16 && name.starts_with("sm_")) return;'),
        ("src/ops/a.cpp", "create(CUBLAS_COMPUTE_32F);"),
        ("src/ops/a.cpp", "return capability == Version{} || a.capability == b.capability;"),
        ("python/warpfit/a.py", 'def f():\n    """Takes "t4" or\n    "sm_103"."""  # or sm_90'),
    ],
)
def test_what_is_no_architecture_check_passes(tmp_path, path, text):
    assert architecture_numbers(plant(tmp_path, path, text)) == []


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("src/hardware/a.cpp", '"jit/kernel.hpp"'),
        ("src/hardware/a.cpp", '"../jit/kernel.hpp"'),
        ("src/jit/a.cpp", "<plan/family.hpp>"),
        ("src/plan/a.cpp", '"ops/matrix.hpp"'),
        ("src/inspect/a.cpp", '"jit/kernel.hpp"'),
        ("src/ops/linear/a.cpp", '"cli/table.hpp"'),
        ("include/warpfit/a.hpp", '"hardware/target.hpp"'),
        ("include/warpfit/a.hpp", "<cuda.h>"),
        ("include/warpfit/a.hpp", "<fmt/core.h>"),
        ("include/warpfit/a.hpp", "<Eigen/Core>"),
        ("kernels/gemm/a.cuh", "<cuda_fp16.h>"),
        ("kernels/gemm/a.cuh", '"warpfit/device.hpp"'),
    ],
)
def test_a_planted_wrong_include_is_found(tmp_path, path, header):
    assert wrong_includes(plant(tmp_path, path, f"#include {header}\n")) == [f"{path}:1: {header[1:-1]}"]


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("cli/a.cpp", '"ops/matrix.hpp"'),
        ("src/ops/linear/a.cpp", '"kernels/parts/types.hpp"'),
        ("src/plan/a.cpp", '"jit/kernel.hpp"'),
        ("src/hardware/a.cpp", "<cuda.h>"),
        ("src/hardware/a.cpp", '"warpfit/device.hpp"'),
        ("include/warpfit/a.hpp", "<string_view>"),
        ("kernels/gemm/a.cuh", '"kernels/parts/types.hpp"'),
    ],
)
def test_an_include_that_points_down_passes(tmp_path, path, header):
    assert wrong_includes(plant(tmp_path, path, f"#include {header}\n")) == []


def test_a_new_folder_must_be_given_its_place(tmp_path):
    assert wrong_includes(plant(tmp_path, "src/util/a.cpp", "")) == [
        "src/util/a.cpp: src/util has no place in the layering"
    ]
