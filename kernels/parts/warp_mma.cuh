#pragma once

#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/mma.cuh"

// One description of a warp's tensor cores for every generation. An operand is cut into groups of rows, of which a lane
// holds one row's words. The left operand's 16 rows and one group of the right make an atom of sums.
namespace warpfit::kernels {

template <Features F, Type T>
struct WarpMma {
  static constexpr int kGroupRows = 8;
  static constexpr int kWords = 2;
  static constexpr int kSums = 4;
  /// Instructions for one step. Each is issued for every atom before the next, which must wait for it.
  static constexpr int kParts = F.bf16_tensor_cores ? 1 : 2;

  /// The lane's row in a group, and its place among the lanes that share that row.
  __device__ __forceinline__ static int group_row(bool /*left*/) { return lane_index() / 4; }
  __device__ __forceinline__ static int place_in_row() { return lane_index() % 4; }
  /// Where the lane's sum i lies in its atom.
  __device__ __forceinline__ static int left_row(int i) { return (lane_index() / 4) + (8 * (i / 2)); }
  __device__ __forceinline__ static int right_row(int i) { return (2 * (lane_index() % 4)) + (i % 2); }

  /// Only the first tensor cores must know that an operand lay across K.
  template <bool LeftAcross = false, bool RightAcross = false>
  __device__ __forceinline__ static void multiply(float (&sums)[kSums], const u32 (*left)[kWords],
                                                  const u32 (&right)[kWords], int part) {
    if constexpr (kParts == 1) {
      mma_32_bytes<T>(sums, left[0], left[1], right);
    } else {
      mma_16_bytes(sums, left[0][part], left[1][part], right[part]);
    }
  }
};

/// The first tensor cores. Their four products are laid out two by two, on rows chosen so that eight neighbouring lanes
/// read eight neighbouring rows.
template <Features F, Type T>
  requires(!F.load_matrix)
struct WarpMma<F, T> {
  static constexpr int kGroupRows = 16;
  static constexpr int kWords = 4;
  static constexpr int kSums = 8;
  static constexpr int kParts = 2;

  __device__ __forceinline__ static int group_row(bool left) {
    const int lane = lane_index();
    return (lane & 3) + (left ? lane & 4 : (lane & 8) / 2) + ((lane & 16) / 2);
  }
  __device__ __forceinline__ static int place_in_row() { return 0; }
  __device__ __forceinline__ static int left_row(int i) { return (group_row(true) & ~2) + (i & 2); }
  __device__ __forceinline__ static int right_row(int i) { return (group_row(false) & 6) + (i & 1) + (2 * (i & 4)); }

  template <bool LeftAcross = false, bool RightAcross = false>
  __device__ __forceinline__ static void multiply(float (&sums)[kSums], const u32 (*left)[kWords],
                                                  const u32 (&right)[kWords], int part) {
    mma_quad_pairs<LeftAcross, RightAcross>(sums, &left[0][2 * part], &right[2 * part]);
  }
};

}  // namespace warpfit::kernels
