#pragma once

#include "kernels/attention/wgmma/config.hpp"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace warpfit::kernels {

/// Up to a tile of one head's rows.
struct RowSource {
  int batch;
  int head;
  int first;
  int count;
};

/// `Rows` rows of an operand in shared memory.
///
/// Rows past a sequence's end must arrive as zeros, wherever in the tensor that end is. So the tensor's map has two
/// axes of rows: one as long as a box, which the copy leaves after `count` rows, and one that says where those rows
/// end.
template <Type T, int Rows, int Columns>
class HeadTile {
 public:
  static constexpr int kPanelBytes = Rows * kRowBytes;
  static constexpr int kPanels = panels_of(Columns, T);
  static constexpr int kSize = kPanels * kPanelBytes;
  static constexpr int kStepsAlong = Columns * kBytes<T> / 32;

  __device__ __forceinline__ explicit HeadTile(u32 address) : address_(address) {}

  [[nodiscard]] __device__ __forceinline__ u32 address() const { return address_; }

  /// A box of `BoxRows` rows, which are put at `row`.
  template <int BoxRows = Rows>
  __device__ __forceinline__ void load(const TensorMap& map, RowSource source, Barrier barrier, int first_column = 0,
                                       int row = 0) const {
    const int count = min(source.count, BoxRows);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      load_box(address_ + (panel * kPanelBytes) + (row * kRowBytes), map,
               {first_column + (panel * kRowBytes / kBytes<T>), BoxRows - count, source.first + count, source.head,
                source.batch},
               barrier);
    }
  }

  /// For a product that sums along the rows' columns.
  [[nodiscard]] __device__ __forceinline__ u64 along(int step, int row = 0) const {
    return MatrixDescriptor::unclustered(address_ + (row * kRowBytes)).at((step / 4 * kPanelBytes) + (step % 4 * 32));
  }

  /// For one that sums across the rows, 16 at a step.
  [[nodiscard]] __device__ __forceinline__ u64 across(int step, int panel = 0) const {
    return MatrixDescriptor::unclustered(address_ + (panel * kPanelBytes), kPanelBytes).at(step * 16 * kRowBytes);
  }

  /// What a lane gives `load_matrices` or `store_matrices` for a step of the left operand whose 16 rows start at `row`.
  [[nodiscard]] __device__ __forceinline__ u32 fragment(int step, int row) const {
    const int lane = lane_index();
    return address_ + (step / 4 * kPanelBytes) + swizzled(row + (lane % 16), (step % 4 * 32) + (lane / 16 * 16));
  }

 private:
  u32 address_;
};

/// Where element j of a thread's line h lies in a wgmma's sums.
constexpr int sum_index(int h, int j) { return (4 * (j / 2)) + (2 * h) + (j % 2); }

}  // namespace warpfit::kernels
