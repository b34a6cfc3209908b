#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "warpfit/export.hpp"

struct CUstream_st;

namespace warpfit {

/// A `cudaStream_t` or `CUstream`. Null is the default stream; host tensors ignore it.
using Stream = CUstream_st*;

/// `int32`, `int64` and `boolean` are for lengths, indices and masks. A `boolean` is one byte, and true unless it is 0.
/// An `e2m1x2` is one byte with two FP4 values, the even one low.
enum class DType : std::uint8_t { fp32, fp16, bf16, e4m3, e8m0, int32, int64, boolean, e2m1x2 };

[[nodiscard]] constexpr int size_of(DType dtype) {
  if (dtype == DType::int64) return 8;
  if (dtype == DType::fp32 || dtype == DType::int32) return 4;
  return dtype == DType::fp16 || dtype == DType::bf16 ? 2 : 1;
}

[[nodiscard]] WARPFIT_API std::string_view name_of(DType dtype);

/// The `Tensor::device` of host memory. GPUs go by their CUDA ordinal.
inline constexpr int kHost = -1;
inline constexpr int kMaxRank = 8;

/// A view that owns nothing. Strides count elements.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::fp32;
  int device = kHost;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};

  /// A dense row-major view. `data` may be null in arguments that are only planned.
  [[nodiscard]] WARPFIT_API static Tensor contiguous(const void* data, DType dtype,
                                                     std::initializer_list<std::int64_t> shape, int device = kHost);
};

}  // namespace warpfit
