"""The options and output of `inspect`, and what it does with bad input."""

import os
import string
import struct
import subprocess
import zipfile

import pytest
from binaries import SHIFT, code, container, entry, fatbin, host_file, library, static_archive, wheel, write_seeds
from command import WARPFIT, answer, refusal, warpfit


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my lib").mkdir()
    (tmp_path / "my lib/new.so.1").write_bytes(library(fatbin("sm_90", "sm_120"), fatbin("sm_90", "sm_120")))
    (tmp_path / "OLD.WHL").write_bytes(wheel({"old.so": library(fatbin("sm_90", source=SHIFT))}))
    (tmp_path / "weights.pt").write_bytes(b"PK\3\4 is not looked into")
    (tmp_path / "empty").touch()
    (tmp_path / "link.so").symlink_to("my lib/new.so.1")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    return tmp_path


def test_a_folder_gives_each_binary_once(folder):
    (found,) = answer("inspect", "--gpu", "h100", folder, folder / "link.so", "--driver", "13")["verdicts"]
    assert [file["path"] for file in found["files"]] == [f"{folder}/OLD.WHL/old.so", f"{folder}/my lib/new.so.1"]


def test_the_status_is_a_gate_that_allow_widens(folder):
    arguments = ["inspect", folder, "--driver", "13.0", "--gpu", "h100,RTX 5090"]
    result = warpfit(*arguments)
    assert result.returncode == 1
    for words in ("RTX 5090 (12.0): partial", "old.so: fails", "missing: shift(int*)", "code=sm_120f"):
        assert words in result.stdout
    assert warpfit(*arguments, "--allow", "stub, Partial").returncode == 0
    assert warpfit(*arguments, "--allow", "partial", "--gpu", "t4").returncode == 1
    assert "and 1 more" in warpfit(*arguments, "--kernels", 0).stdout


def test_all_prints_a_matrix(folder):
    lines = [line.split() for line in warpfit("inspect", folder, "--gpu", "all", "--driver", "13").stdout.splitlines()]
    heading, old, new, overall = lines[2:6]
    assert heading[:-1] == list(dict.fromkeys(gpu["capability"] for gpu in answer("gpus")["gpus"]))
    column = heading.index("12.0")
    assert (old[column], new[column], overall[column]) == ("fails", "runs", "partial")


def test_listing_counts_images(tmp_path):
    sections = {".nv_fatbin": fatbin("sm_80", "compute_80") + fatbin("sm_80"), ".rodata": fatbin("sm_100f")}
    (tmp_path / "k.o").write_bytes(host_file(sections))
    (file,) = answer("inspect", tmp_path, "--list")["files"]
    assert (file["images"], file["embedded"]) == ({"sm_80": 2, "compute_80": 1}, {"sm_100f": 1})


def test_bad_usage_names_the_cause(folder):
    assert "absent.whl: No such file" in refusal("inspect", folder / "absent.whl", "--gpu", "t4")
    assert "pipe: not a file" in refusal("inspect", folder / "pipe", "--gpu", "t4")
    assert "no CUDA code" in refusal("inspect", folder / "empty", "--gpu", "t4")
    assert "CPU" in refusal("inspect", folder, "--gpu", "cpu")
    assert "'most'" in refusal("inspect", folder, "--gpu", "t4", "--allow", "most")
    assert "'new'" in refusal("inspect", folder, "--gpu", "t4", "--driver", "new")
    result = warpfit("inspect", folder, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, "--gpu" in result.stderr) == (2, True)


def with_claimed_size(data, size):
    """A zip archive of one member, both of whose headers give this size."""
    data = bytearray(data)
    struct.pack_into("<I", data, 22, size)
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    return data


def nested(depth):
    return wheel({"inner.zip": nested(depth - 1)}) if depth else code("sm_90")


def squeezed(method, claimed_size):
    return container(entry("sm_90", code("sm_90"), method, claimed_size))


BAD_FILES = {
    "cut cubin": (lambda: code("sm_90")[:900], "truncated"),
    "cut fatbin": (lambda: fatbin("sm_90")[:-8], "truncated"),
    "cut ptx": (lambda: code("compute_90")[:-20], "truncated"),
    "cut library": (lambda: library(fatbin("sm_90"))[:5000], "truncated"),
    "cut wheel": (lambda: wheel({"k": code("sm_90")})[:-30], "truncated"),
    "cut archive member": (lambda: static_archive({"k": code("sm_90")})[:-30], "truncated"),
    "cut archive header": (lambda: static_archive({"k": code("compute_90")})[:30], "truncated"),
    "cut member of a wheel": (lambda: wheel({"pkg/k.so": code("sm_90")[:900]}), "pkg/k.so: truncated"),
    "newer fatbin": (lambda: fatbin("sm_90").replace(b"\xba\1\0", b"\xba\2\0", 1), "newer format"),
    "entry of no size": (lambda: container(bytes(64)), "too short"),
    "entry that is no cubin": (lambda: container(entry("sm_90", bytes(64))), "not a 64-bit ELF"),
    "zstd claims less": (lambda: squeezed("zstd", 100), "does not expand"),
    "lz4 claims more": (lambda: squeezed("lz4", 1 << 20), "does not expand"),
    "huge image": (lambda: squeezed("zstd", 1 << 40), "limit of 1 GiB"),
    "image bomb": (lambda: squeezed("zstd", 1 << 29), "limit of 256 MiB"),
    "zip bomb": (lambda: with_claimed_size(wheel({"k": code("sm_90") + bytes(1 << 20)}), 1 << 31), "limit of 256 MiB"),
    "zip claims more": (lambda: with_claimed_size(wheel({"k": code("sm_90")}), 1 << 20), "does not expand"),
    "changed member": (lambda: wheel({"k": code("sm_90")}, zipfile.ZIP_STORED).replace(b"demo", b"deme"), "checksum"),
    "bzip2 member": (lambda: wheel({"k": code("sm_90")}, zipfile.ZIP_BZIP2), "another method"),
    "deep nesting": (lambda: nested(5), "limit of 4"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(tmp_path, case):
    make, fault = BAD_FILES[case]
    (tmp_path / "bad").write_bytes(make())
    message = refusal("inspect", tmp_path / "bad", "--gpu", "h100")
    assert message.startswith(f"warpfit: {tmp_path}/bad")
    assert fault in message


def shown_name(folder, symbol):
    (folder / "k.ptx").write_text(f".version 8.0\n.target sm_90\n.entry {symbol}() {{ ret; }}")
    return answer("inspect", folder, "--gpu", "t4", status=1)["verdicts"][0]["files"][0]["kernels"][0]


def doublings(template, digits):
    return "".join(f"{template}IS{digit}_S{digit}_E" for digit in digits)


def test_a_very_long_name_is_cut_short(tmp_path):
    name = shown_name(tmp_path, "_Z1f1AIiiE" + doublings("S_", "0123456789A"))
    assert (name[:11], name[-3:], len(name)) == ("f(A<int, in", "...", 16384 + 3)


@pytest.mark.parametrize(
    "symbol",
    [
        "_Z1f1AIiiE" + doublings("S_", string.digits + string.ascii_uppercase),
        "_Z1fDp1BI1AIiiE" + doublings("S0_", string.digits[1:] + string.ascii_uppercase) + "E",
        "_Z1fIiEv1BI" + ("1CI" + "RT_" * 40 + "1AIiE" * 25 + "E") * 30 + "E",
    ],
    ids=["gigabytes of text", "hours of searching", "megabytes of stack"],
)
def test_a_symbol_too_costly_to_demangle_is_shown_as_it_is(tmp_path, symbol):
    assert shown_name(tmp_path, symbol) == symbol


def test_the_parsers_survive_seeded_mutations(tmp_path):
    write_seeds(tmp_path)
    seeds = sorted(tmp_path.iterdir())
    result = subprocess.run([WARPFIT.with_name("warpfit_fuzz"), "3000", *seeds], capture_output=True, check=True)
    assert result.stdout == b"%d inputs\n" % (3000 * len(seeds))


def test_doctor_lists_the_environments_gpu_packages(tmp_path):
    site = tmp_path / "lib/python3.12/site-packages"
    for name, data in {"fast": library(fatbin("sm_90a")), "plain": host_file({}), "cut": code("sm_90")[:99]}.items():
        (site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (site / f"{name}-1.0.dist-info/RECORD").write_text(f'"{name},1.so",sha256=x,1\r\ngone.so,,\r\n')
        (site / f"{name},1.so").write_bytes(data)
    report = answer("doctor", VIRTUAL_ENV=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert report["packages"] == [{"name": "fast-1.0", "images": ["sm_90a"], "gpus": []}]
    assert "reinstall cut-1.0" in [fix["remedy"] for fix in report["fixes"]]
