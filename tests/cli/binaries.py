"""Builds CUDA binaries for `inspect`, with NVRTC and the host compiler only. As a program, writes fuzzing seeds."""

import ctypes
import functools
import io
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMPILERS = Path(__file__).parents[2] / ".tools/nvrtc"

SCALE = "namespace demo { __global__ void scale(float* x, float by) { x[threadIdx.x] *= by; } }\n"
SHIFT = "__global__ void shift(int* x) { x[threadIdx.x] += 1; }\n"
CHECKED = "__global__ void checked(float* x, int n) { assert(n > 0); x[threadIdx.x] = n; }\n"
# CuTe's tensor-memory allocator in small: its test of the family, its message, and its way of failing.
ALLOCATOR = r"""
#define INVALID_CONTROL_PATH(x) assert(0 && x); printf(x); __brkpt()
template <int Columns> __global__ void allocate(unsigned* out) {
  __shared__ unsigned base;
  if (threadIdx.x < 32) {
#if __CUDA_ARCH_FAMILY_SPECIFIC__ == 1000
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;"
                 :: "r"((unsigned)__cvta_generic_to_shared(&base)), "r"(Columns));
#else
    INVALID_CONTROL_PATH("Attempting to use TMEM allocation PTX without CUTE_ARCH_TCGEN05_TMEM_ENABLED");
#endif
  }
  __syncthreads();
  out[threadIdx.x] = base;
}
template __global__ void allocate<64>(unsigned*);
"""


@functools.cache
def _nvrtc(version):
    folder = next((COMPILERS / version).glob("nvidia/*/lib"))
    ctypes.CDLL(next(folder.glob("libnvrtc-builtins.so.*")))
    return ctypes.CDLL(next(folder.glob("libnvrtc.so.*")))


@functools.cache
def code(target, source=SCALE, *options, nvrtc="13.0"):
    """A cubin for sm_*, or PTX for compute_*."""
    library, program, size = _nvrtc(nvrtc), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    flags = [flag.encode() for flag in (f"-arch={target}", *options)]
    # NVRTC 12.4 leaves its thread in the "C" locale, so it gets one of its own.
    with ThreadPoolExecutor(1) as thread:
        failed = thread.submit(
            library.nvrtcCompileProgram, program, len(flags), (ctypes.c_char_p * len(flags))(*flags)
        ).result()
    part = "ProgramLog" if failed else "CUBIN" if target.startswith("sm_") else "PTX"
    library[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value)
    library[f"nvrtcGet{part}"](program, output)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, output.value.decode()
    return output.raw if part == "CUBIN" else output.value


def _compress(data, method):
    output = ctypes.create_string_buffer(len(data) + 1024)
    if method == "lz4":
        size = ctypes.CDLL("liblz4.so.1").LZ4_compress_default(data, output, len(data), len(output))
    else:
        sizes = ctypes.c_size_t(len(output)), ctypes.c_size_t(len(data))
        size = ctypes.CDLL("libzstd.so.1").ZSTD_compress(output, sizes[0], data, sizes[1], 1)
    return output[:size]


def entry(target, data, compression=None, claimed_size=None):
    form, number, suffix = re.fullmatch(r"([a-z]+)_(\d+)([af]?)", target).groups()
    stored = _compress(data, compression) if compression else data
    padded = stored + bytes(-len(stored) % 8)
    flags = 0x11 | {None: 0, "lz4": 0x2000, "zstd": 0x8000}[compression] | {"": 0, "a": 1 << 20, "f": 1 << 21}[suffix]
    compressed, expanded = (len(stored), claimed_size or len(data)) if compression else (0, 0)
    kind = {"compute": 1, "sm": 2, "lto": 8}[form]
    fields = (kind, 0x101, 64, len(padded), compressed, int(number), flags, expanded)
    return struct.pack("<HHIQI8xI8xQ8xQ", *fields) + padded


def container(*entries):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, sum(map(len, entries))) + b"".join(entries)


def fatbin(*targets, source=SCALE, compression=None, nvrtc="13.0"):
    return container(*(entry(target, code(target, source, nvrtc=nvrtc), compression) for target in targets))


def host_file(sections, link=False):
    """An object with these sections in it, or a shared library."""
    with tempfile.TemporaryDirectory() as name:
        folder, assembly = Path(name), '.section .note.GNU-stack, ""\n'
        for number, (section, data) in enumerate(sections.items()):
            (folder / str(number)).write_bytes(data)
            assembly += f'.section {section}, "a"\n.balign 8\n.incbin "{number}"\n'
        (folder / "code.s").write_text(assembly)
        mode = ["-shared", "-nostdlib"] if link else ["-c"]
        subprocess.run(["g++", *mode, "code.s", "-o", "output"], cwd=folder, check=True)
        return (folder / "output").read_bytes()


def library(*fatbins):
    return host_file({".nv_fatbin": b"".join(fatbins)}, link=True)


def static_archive(members):
    with tempfile.TemporaryDirectory() as name:
        for member, data in members.items():
            Path(name, member).write_bytes(data)
        subprocess.run(["ar", "rcs", "output", *members], cwd=name, check=True)
        return Path(name, "output").read_bytes()


def wheel(members, compression=zipfile.ZIP_DEFLATED):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression, 1)
    return output.getvalue()


def write_seeds(folder):
    source = ALLOCATOR + CHECKED
    cubin, ptx = code("sm_100", source), code("compute_100", source)
    small = fatbin("sm_80", "compute_80", compression="zstd")
    relocatable = host_file({"__nv_relfatbin": fatbin("sm_90a", "compute_90")})
    seeds = {
        "cubin": cubin,
        "old cubin": code("sm_90a", CHECKED, nvrtc="12.4"),
        "ptx": ptx,
        "device function": code("compute_80", "__device__ int twice(int x) { return 2 * x; }", "-rdc=true"),
        "fatbins": fatbin("sm_100f", compression="lz4") + small + container(entry("lto_90", b"IR")),
        "object": relocatable,
        "library": host_file({".nv_fatbin": small, ".rodata": small + code("sm_75")}, link=True),
        "archive": static_archive({"a_member_with_a_long_name.o": relocatable, "k.ptx": ptx}),
        "wheel": wheel({"a/k.cubin": cubin, "a/text": b"text", "inner.zip": wheel({"k": small}, zipfile.ZIP_STORED)}),
    }
    for name, data in seeds.items():
        Path(folder, name).write_bytes(data)


if __name__ == "__main__":
    write_seeds(sys.argv[1])
