#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/matrix.hpp"
#include "ops/tensor.hpp"
#include "warpfit/workspace.hpp"

namespace warpfit::ops {

/// Hands out consecutive matrices of a workspace.
class Arena {
 public:
  explicit Arena(void* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}
  [[nodiscard]] std::size_t used() const { return used_; }

  void* take_bytes(std::int64_t bytes) {
    void* data = reinterpret_cast<void*>(base_ + used_);
    used_ += round_up(bytes, kWorkspaceAlignment);
    return data;
  }

  Matrix take(DType dtype, std::int64_t rows, std::int64_t columns, bool column_major, std::int64_t matrices = 1) {
    const std::int64_t lines = column_major ? columns : rows;
    const std::int64_t pitch = round_up((column_major ? rows : columns) * size_of(dtype), kLineBytes);
    const std::int64_t stride = pitch / size_of(dtype);
    return {take_bytes(matrices * lines * pitch),
            dtype,
            rows,
            columns,
            column_major ? 1 : stride,
            column_major ? stride : 1,
            matrices > 1 ? lines * stride : 0};
  }

  /// For x rounded to FP8 in 1x128 blocks, with the scales of a block of K side by side.
  ScaledMatrix take_rounded(const Matrix& x, std::int64_t matrices = 1) {
    return {take(DType::e4m3, x.rows, x.columns, false, matrices), take_scales(x, matrices), Scaling::block_1x128};
  }
  Matrix take_scales(const Matrix& x, std::int64_t matrices = 1) {
    return take(DType::fp32, x.rows, divide_up(x.columns, kScaleBlock), true, matrices);
  }

 private:
  /// Lines that start on a cache line make each row of a tile one request.
  static constexpr std::int64_t kLineBytes = 128;

  std::uintptr_t base_;
  std::size_t used_ = 0;
};

}  // namespace warpfit::ops
