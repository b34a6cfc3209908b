"""The C++ library as its users get it: installed, moved, and found by find_package."""

import re
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
BUILD = REPOSITORY / "build"


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def cmake():
    return re.search(r"^CMAKE_COMMAND:INTERNAL=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


@pytest.fixture(scope="module")
def prefix(cmake, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of(cmake, "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.rglob("libwarpfit.so")
    return path


def test_the_example_builds_and_runs(cmake, prefix, tmp_path):
    output_of(cmake, "-G", "Ninja", "-S", REPOSITORY / "examples/cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of(cmake, "--build", tmp_path)
    result, plan, *_ = output_of(tmp_path / "linear_example").splitlines()
    assert result == "y = 0 7 0 16"
    assert "T4" in plan


def test_the_command_is_installed(prefix):
    assert output_of(prefix / "bin/warpfit", "--version").startswith("warpfit ")


def test_the_installed_command_finds_the_default_bundle_beside_the_library(prefix, library):
    assert library.with_name("warpfit-default.bundle").is_file()
    shape = ["--m", "64", "--n", "2048", "--k", "7168", "--format", "fp8"]
    explanation = output_of(prefix / "bin/warpfit", "explain", "linear", *shape, "--gpu", "a10", "--nvrtc", "none")
    assert "from the default bundle" in explanation


def test_only_the_public_api_is_exported(library):
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library)
    public = re.compile(r"((typeinfo|typeinfo name|vtable) for )?warpfit::(?!hardware|jit|planning|ops|kernels)")
    assert "warpfit::linear(" in symbols
    assert [symbol for symbol in symbols.splitlines() if not public.match(symbol)] == []
    assert not re.search(r"\b(fmt|nlohmann|Eigen)::", symbols)


def test_it_loads_with_the_system_libraries_alone(library):
    needed = set(re.findall(r"\(NEEDED\).*\[(.+?)\.so", output_of("readelf", "--dynamic", library)))
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libdl",
        "libgcc_s",
        "libm",
        "libpthread",
        "libstdc++",
    }
