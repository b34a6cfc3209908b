"""Other libraries' functions, with their signatures and conventions, on warpfit's kernels."""

from . import deep_gemm, flash_attn, flashinfer

__all__ = ["deep_gemm", "flash_attn", "flashinfer"]
