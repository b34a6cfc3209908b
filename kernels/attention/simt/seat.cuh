#pragma once

#include "kernels/attention/simt/stage.cuh"

// A tile's two kinds of product on CUDA cores.
namespace warpfit::kernels::simt {

/// The lanes that share a row of a product.
inline constexpr int kAcross = 16;

/// A thread's places in a tile of `kRowGroups * Rows` outer rows. In products it has every eighth row. On a board it
/// has `kOwned` neighbouring elements of one of those rows.
template <int Rows>
class Seat {
 public:
  static constexpr int kOuter = kRowGroups * Rows;
  static constexpr int kOwned = kQuad * Rows;
  static constexpr int kSharers = kAcross / Rows;
  using Sums = Quad[Rows];

  [[nodiscard]] __device__ __forceinline__ int row() const { return row_at(across_ / kSharers); }
  [[nodiscard]] __device__ __forceinline__ int first_owned() const { return across_ % kSharers * kOwned; }
  /// Lanes visit their elements, or their quads, in different orders, which keeps them in different banks.
  [[nodiscard]] __device__ __forceinline__ int element(int turn) const { return turn ^ (across_ % kOwned); }
  [[nodiscard]] __device__ __forceinline__ int quad(int turn) const { return (turn ^ (across_ % Rows % 4)) * kQuad; }
  [[nodiscard]] __device__ __forceinline__ int owned(int element) const {
    return on_board(row(), first_owned() + element);
  }

  /// Over the threads that share a row of the board.
  template <class Combine>
  [[nodiscard]] __device__ __forceinline__ static float reduce(float value, const Combine& combine) {
#pragma unroll
    for (int lanes = 2; lanes <= kSharers; lanes *= 2) value = combine(value, __shfl_xor_sync(kAllLanes, value, lanes));
    return value;
  }

  /// Sets `board`, which may be the stage, to the dot products of the outer rows with the inner ones.
  __device__ __forceinline__ void multiply(const Row& outer, const Row& inner, bool packed, int board) const {
    Sums dots{};
#pragma unroll 1
    for (int column = 0; column < outer.width; column += kSliceColumns) {
      fill_stage(outer, column, inner, column, packed);
#pragma unroll 1
      for (int quad = 0; quad < kSliceQuads && column + (quad * kQuad) < outer.width; quad += 2) {
        add_dots(dots, quad);
        add_dots(dots, quad + 1);
      }
    }
    if (board == kStage) __syncthreads();
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
#pragma unroll
      for (int j = 0; j < kQuad; ++j) shared[board + on_board(row_at(i), across_ + (j * kAcross))] = dots[i].at[j];
    }
    __syncwarp();
  }

  /// Adds the board times the inner rows' columns from `first` on.
  __device__ __forceinline__ void accumulate(Sums (&panels)[2], const Row& inner, int first, bool packed) const {
#pragma unroll
    for (int panel = 0; panel < 2; ++panel) {
      const int column = first + (panel * kEdge);
      if (column >= inner.width) break;
      fill_stage(inner, column, inner, column + kSliceColumns, packed);
#pragma unroll 2
      for (int row = 0; row < kEdge; row += kQuad) add_weighted(panels[panel], row);
    }
  }

  /// `factor` is that of this thread's `row`.
  __device__ __forceinline__ void scale(Sums (&panels)[2], float factor) const {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const float own = __shfl_sync(kAllLanes, factor, (2 * kSharers * i) + (down_ % 2));
      for (Sums& sums : panels) sums[i] = times(sums[i], own);
    }
  }

  /// Stores the panels, which start at column `first`, times `factor`, and spoils them. `factor` and `to` are of this
  /// thread's `row`.
  __device__ __forceinline__ void store(Sums (&panels)[2], const Row& to, int first, float factor) const {
#pragma unroll 1
    for (int panel = 0; panel < 2; ++panel) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        write_quad(kBoard + on_board(row_at(i), across_ * kQuad), panels[0][i]);
        panels[0][i] = panels[1][i];
      }
      __syncwarp();
#pragma unroll 1
      for (int turn = 0; turn < Rows && to.view.data != nullptr; ++turn) {
        const Place place = place_at(0, first + (panel * kEdge) + first_owned() + quad(turn), to.width);
        store_floats(to.view, place, times(read_quad(kBoard + owned(quad(turn))), factor));
      }
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int row_at(int i) const { return down_ + (i * kRowGroups); }
  /// A warp's two rows start in different banks.
  [[nodiscard]] __device__ __forceinline__ int on_board(int row, int column) const {
    return (row * kEdge) + (column ^ (down_ % 2 * kAcross));
  }

  __device__ __forceinline__ void add_dots(Sums& dots, int quad) const {
    Quad inner[kQuad];
#pragma unroll
    for (int j = 0; j < kQuad; ++j) {
      inner[j] = read_quad(kStage + kSlice + in_slice(across_, quad) + (j * kAcross * kSliceColumns));
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const Quad outer = read_quad(kStage + in_slice(down_, quad) + (i * kRowGroups * kSliceColumns));
#pragma unroll
      for (int k = 0; k < kQuad; ++k) {
#pragma unroll
        for (int j = 0; j < kQuad; ++j) dots[i].at[j] = fmaf(outer.at[k], inner[j].at[k], dots[i].at[j]);
      }
    }
  }

  __device__ __forceinline__ void add_weighted(Sums& sums, int first) const {
    Quad inner[kQuad];
#pragma unroll
    for (int k = 0; k < kQuad; ++k) {
      inner[k] = read_quad(kStage + (across_ / kSliceQuads * kSlice) + in_slice(first + k, across_ % kSliceQuads));
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const Quad weights = read_quad(kBoard + on_board(down_, first) + (i * kRowGroups * kEdge));
#pragma unroll
      for (int k = 0; k < kQuad; ++k) {
#pragma unroll
        for (int j = 0; j < kQuad; ++j) sums[i].at[j] = fmaf(weights.at[k], inner[k].at[j], sums[i].at[j]);
      }
    }
  }

  // Neighbouring lanes share their inner rows, which halves the time of a 16-byte read.
  int down_ = static_cast<int>((threadIdx.x / kWarp * 2) + (threadIdx.x % 2));
  int across_ = static_cast<int>(threadIdx.x % kWarp / 2);
};

}  // namespace warpfit::kernels::simt
