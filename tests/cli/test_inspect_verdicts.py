"""What `inspect` says of sound binaries."""

import json
import shutil
import subprocess

import pytest
from binaries import (
    ALLOCATOR,
    CHECKED,
    SCALE,
    SHIFT,
    code,
    container,
    entry,
    fatbin,
    host_file,
    library,
    static_archive,
    wheel,
)
from command import answer, warpfit

ALLOCATE = "void allocate<64>(unsigned int*)"


@pytest.fixture
def judge(tmp_path):
    def verdict(data, gpu, driver="13.4", name="input"):
        (tmp_path / name).write_bytes(data)
        result = warpfit("inspect", tmp_path / name, "--gpu", gpu, "--driver", driver, "--json")
        assert result.returncode in (0, 1), result.stderr
        (found,) = json.loads(result.stdout)["verdicts"]
        assert result.returncode == (0 if found["verdict"] in ("runs", "jit") else 1)
        return found

    return verdict


def test_a_sibling_chip_is_told_to_rebuild_for_the_family(judge):
    found = judge(library(fatbin("sm_80", "sm_90a", "sm_100a")), "10.3")
    assert found["verdict"] == "fails"
    assert "-gencode arch=compute_100f,code=sm_100f" in found["remedy"]
    assert found["files"][0]["images"] == ["sm_80", "sm_90a", "sm_100a"]
    assert found["files"][0]["kernels"] == ["demo::scale(float*, float)"]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("sm_100f", {"10.3": "runs", "10.7": "runs", "10.9": "runs", "11.0": "fails", "12.0": "fails"}),
        ("sm_120", {"12.1": "runs"}),
        ("sm_120f", {"12.1": "runs"}),
        ("sm_120a", {"12.0": "runs", "12.1": "fails"}),
        ("sm_80", {"t4": "fails", "a10": "runs", "orin": "uncertain", "h100": "fails"}),
        ("sm_87", {"orin": "runs"}),
        ("compute_80", {"t4": "fails", "orin": "jit", "h100": "jit", "13.0": "jit"}),
        ("compute_90a", {"h100": "jit", "b200": "fails"}),
        ("compute_100f", {"b300": "jit", "12.0": "fails"}),
    ],
)
def test_targets_reach_the_gpus_that_they_should(judge, target, expected):
    for data in (code(target), fatbin(target)):
        found = {gpu: judge(data, gpu) for gpu in expected}
        assert {gpu: each["verdict"] for gpu, each in found.items()} == expected
        assert all(each["files"][0]["images"] == [target] for each in found.values())


@pytest.mark.parametrize(
    ("nvrtc", "target", "gpu", "expected"),
    [
        ("12.4", "sm_90", "h100", "runs"),
        ("12.4", "sm_90a", "h100", "runs"),
        ("12.4", "sm_60", "6.1", "runs"),
        ("12.4", "compute_52", "b200", "jit"),
        ("12.9", "sm_100a", "b300", "fails"),
        ("12.9", "sm_100f", "b300", "runs"),
        ("12.9", "sm_101a", "thor", "runs"),
        ("13.4", "sm_107f", "b300", "fails"),
    ],
)
def test_each_toolkit_marks_its_targets_in_its_own_way(judge, nvrtc, target, gpu, expected):
    found = judge(code(target, nvrtc=nvrtc), gpu)
    assert (found["verdict"], found["files"][0]["images"]) == (expected, [target])


def test_an_uncertain_verdict_says_why_and_ptx_settles_it(judge):
    assert "reports conflict" in judge(fatbin("sm_80"), "orin")["reason"]
    assert judge(fatbin("sm_80", "compute_80"), "orin")["verdict"] == "jit"
    assert judge(container(entry("lto_90", b"IR")), "h100")["verdict"] == "uncertain"


def test_ptx_that_is_newer_than_the_driver_names_both_versions(judge):
    data = container(entry("compute_80", code("compute_80").replace(b".version 9.0", b".version 9.3")))
    found = judge(data, "h100", driver="13.0")
    assert found["verdict"] == "fails"
    assert "13.3" in found["reason"]
    assert "13.0" in found["reason"]
    assert judge(data, "h100", driver="13.3")["verdict"] == "jit"
    assert judge(code("compute_80", nvrtc="12.9"), "h100", driver="12.8")["verdict"] == "fails"


def test_a_cubin_needs_only_the_drivers_major_version(judge):
    assert judge(fatbin("sm_90", nvrtc="13.4"), "h100", driver="13.0")["verdict"] == "runs"
    assert judge(fatbin("sm_90", nvrtc="12.9"), "h100", driver="12.0")["verdict"] == "runs"
    assert judge(fatbin("sm_90", nvrtc="13.0"), "h100", driver="12.9")["verdict"] == "fails"
    assert judge(fatbin("sm_90", nvrtc="12.4"), "h100", driver="11.8")["verdict"] == "fails"


@pytest.mark.parametrize("options", [(), ("-DNDEBUG",)])
@pytest.mark.parametrize(
    ("target", "gpu", "remedy"),
    [
        ("sm_107f", "10.7", "code=sm_100f"),
        ("sm_100", "b200", "code=sm_100f"),
        ("sm_120f", "12.0", "no build flag helps"),
        ("compute_100", "b200", "code=sm_100f"),
    ],
)
def test_a_stub_is_named_and_its_working_neighbours_are_not(judge, target, gpu, remedy, options):
    found = judge(code(target, ALLOCATOR + CHECKED + SCALE, *options, nvrtc="13.4"), gpu)
    assert (found["verdict"], found["files"][0]["kernels"]) == ("stub", [ALLOCATE])
    assert remedy in found["remedy"]


def test_only_the_image_that_the_driver_picks_can_be_a_stub(judge):
    data = fatbin("sm_100", "sm_100f", "compute_100", source=ALLOCATOR, compression="zstd")
    assert [judge(data, gpu)["verdict"] for gpu in ("b200", "10.7", "12.0")] == ["runs", "runs", "stub"]


@pytest.mark.parametrize(("target", "gpu", "works"), [("sm_75", "t4", "runs"), ("compute_90", "h100", "jit")])
@pytest.mark.parametrize(
    ("body", "is_stub"),
    [
        ("assert(false);", True),
        ("__trap();", True),
        ('printf("FATAL: kernel is for sm80, but was built for sm%d", 75);', True),
        ('if (n < 32) assert(0 && "Attempting to use MMA without CUTE_ARCH_MMA_ENABLED"); *x = n;', True),
        ("assert(n > 0); *x = n;", False),
        ("if (n < 0) assert(false); *x = n;", False),
        ("if (n < 0) return; assert(*x);", False),
        ('printf("hello"); assert(n > 0);', False),
        ('printf("hello");', False),
        ('if (n < 0) { printf("bad n"); __trap(); } *x = n;', False),
        ("", False),
    ],
)
def test_an_ordinary_assert_is_not_a_stub(judge, target, gpu, works, body, is_stub):
    data = code(target, f"__global__ void kernel(int* x, int n) {{ {body} }}")
    assert judge(data, gpu)["verdict"] == ("stub" if is_stub else works)


def test_a_wheel_with_one_library_that_lacks_code_names_the_file(judge):
    members = {"pkg/new.so": library(fatbin("sm_90", "sm_120")), "pkg/old.so": library(fatbin("sm_90", source=SHIFT))}
    found = judge(wheel(members | {"pkg/__init__.py": b"", "pkg/host.so": host_file({})}), "12.0", name="pkg.whl")
    assert found["verdict"] == "partial"
    assert "pkg.whl/pkg/old.so" in found["reason"]
    assert [(file["verdict"], file["kernels"]) for file in found["files"]] == [("runs", []), ("fails", ["shift(int*)"])]


def test_a_library_is_partial_only_if_a_kernel_has_no_code_in_any_module(judge):
    found = judge(library(fatbin("sm_80", "sm_90"), fatbin("sm_80", source=SHIFT)), "h100")
    assert (found["verdict"], found["files"][0]["kernels"]) == ("partial", ["shift(int*)"])
    assert judge(library(fatbin("sm_80"), fatbin("sm_90"), fatbin("sm_75", source="")), "h100")["verdict"] == "runs"


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_every_wrapping_gives_the_same_answer(judge, compression):
    data = fatbin("sm_100", "compute_80", source=ALLOCATOR, compression=compression)
    relocatable = host_file({"__nv_relfatbin": data})
    archive = static_archive({"odd.txt": b"odd", "a_member_with_a_long_name.o": relocatable})
    as_data = host_file({".rodata": b"\x7fELF" + data[:20] + data}, link=True)
    for wrapped in (data, relocatable, library(data), as_data, archive, wheel({"a.zip": wheel({"lib.a": archive})})):
        (file,) = judge(wrapped, "b200")["files"]
        assert (file["verdict"], file["images"], file["kernels"]) == ("stub", ["sm_100", "compute_80"], [ALLOCATE])
    assert file["path"].endswith("input/a.zip/lib.a/a_member_with_a_long_name.o")


def test_a_cubin_among_a_librarys_data_counts_and_leftover_relocatable_code_does_not(judge):
    sections = {".nv_fatbin": fatbin("sm_80"), "__nv_relfatbin": fatbin("compute_80"), ".rodata": code("sm_90a")}
    assert judge(host_file(sections, link=True), "h100")["files"][0]["images"] == ["sm_80", "sm_90a"]


def test_a_member_too_large_to_keep_in_memory_is_read(judge):
    assert judge(wheel({"big.so": library(bytes(40 << 20), fatbin("sm_90"))}), "h100")["verdict"] == "runs"


def test_ptx_as_an_editor_saves_it(judge):
    assert judge(b"\xef\xbb\xbf" + code("compute_100", ALLOCATOR).replace(b"\n", b"\r\n"), "b200")["verdict"] == "stub"


def test_names_as_long_as_cutlasss_are_demangled(judge):
    name = "Tile" * 300
    source = f"struct {name}; __global__ void kernel({name}*) {{}}"
    assert judge(code("sm_80", source), "h100")["files"][0]["kernels"] == [f"kernel({name}*)"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_what_nvcc_itself_packs(tmp_path):
    (tmp_path / "k.cu").write_text("#include <cassert>\n#include <cstdio>\n" + ALLOCATOR + CHECKED)
    targets = ["-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_100f,code=sm_100f"]
    subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", *targets, "k.cu", "-o", "k.so"], cwd=tmp_path, check=True)
    found = answer("inspect", tmp_path, "--gpu", "t4,h100,b300", "--driver", "13.4", status=1)["verdicts"]
    assert [each["verdict"] for each in found] == ["fails", "stub", "runs"]
