#pragma once

#include "kernels/gemm/mma/rows.cuh"
#include "kernels/parts/tile_loader.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/shared.cuh"

// An operand's way from global memory, through a stage, to fragments.
namespace warpfit::kernels {

/// Where a byte of a line lies in its tile. The swizzle repeats every eight lines.
template <StagedTile T>
__device__ __forceinline__ u32 staged_offset(u32 line, u32 byte) {
  constexpr u32 kSpan = T.line_bytes() < kRowBytes ? T.line_bytes() : kRowBytes;
  return (line * T.line_bytes()) + (byte ^ (line / (kRowBytes / kSpan) % (kSpan / T.granule) * T.granule));
}

/// A thread's share of each stage: one vector from every few lines. What lies outside the operand arrives as zeros,
/// except that rows past the end are left alone where they are `Many`. What is `Stored` in another type than the tile's
/// passes through registers, and is decoded.
template <Features F, StagedTile T, int Threads, Type Stored, bool Many = false>
class StageCopier {
 public:
  /// Turns to the first stage of a tile.
  __device__ __forceinline__ void aim(const TypedView& operand, const TileRows& rows, int depth) {
    const u32 line = threadIdx.x / kVectorsPerLine;
    const u32 byte = threadIdx.x % kVectorsPerLine * kVectorBytes;
    const auto along = static_cast<int>(byte / kElement);
    const int row = T.transposed ? along : static_cast<int>(line);
    const int k = T.transposed ? static_cast<int>(line) : along;
    offset_ = staged_offset<T>(line, byte * kWidening);
    rows_left_ = rows.end - rows.in_out(row);
    depth_left_ = depth - k;
    anywhere_ = static_cast<const u8*>(operand.data);
    order_ = rows;
    line_bytes_ = (T.transposed ? operand.column_stride : operand.row_stride) * kElement;
    // A transposed row past the end is not read, but its address must be aligned all the same.
    const i64 first = T.transposed ? rows.in_operand(row) & -kRun : rows.in_operand(row);
    source_ = static_cast<const u8*>(operand.data) +
              (T.transposed ? (k * line_bytes_) + (first * kElement) : (first * line_bytes_) + byte);
    if constexpr (!T.transposed) line_bytes_ *= rows.spacing();
  }

  /// Starts one of `parts` parts of the next stage's copies.
  __device__ __forceinline__ void copy(u32 tile, int part = 0, int parts = 1) {
    const int bytes = T.transposed ? max(0, min(rows_left_ * kElement, kVectorBytes)) : kVectorBytes;
#pragma unroll
    for (int pass = part * kPasses / parts; pass < (part + 1) * kPasses / parts; ++pass) {
      if (!takes_part() || is_left_alone(pass)) continue;
      copy_vector_async(destination(tile, pass), source(pass), is_inside(pass) ? bytes : 0);
    }
    if (part == parts - 1) advance();
  }

  /// Without asynchronous copies, the next stage waits in registers from `fetch` to `store`. A transposed line's last
  /// vector is read whole.
  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      // A predicated load would be followed by moves, which wait for it. Rows past the end reach no output.
      held_[pass] = load_vector(takes_part() && is_inside(pass) ? source(pass) : anywhere_);
    }
    advance();
  }

  /// Starts the next stage on its way to L2. The threads that share lines take one pass each.
  __device__ __forceinline__ void prefetch() const {
    const auto pass = static_cast<int>(threadIdx.x % kVectorsPerLine);
    if (takes_part() && pass < kPasses && is_inside(pass)) prefetch_line(source(pass));
  }

  __device__ __forceinline__ void store(u32 tile) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (takes_part() && !is_left_alone(pass)) store_decoded<F, T.type, Stored>(destination(tile, pass), held_[pass]);
    }
  }

  /// Follows `store` and then `fetch`, and clears what was stored from past the end of K.
  __device__ __forceinline__ void clear_tail(u32 tile) const {
    const int left = depth_left_ + (2 * T.depth);
    const int passes = takes_part() && (T.transposed || left <= 0) ? kPasses : 0;
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      if (!T.transposed || lines_before(pass) >= left)
        store_decoded<F, T.type, Stored>(destination(tile, pass), uint4{});
    }
  }

 private:
  static constexpr int kElement = kBytes<Stored>;
  static constexpr int kWidening = kBytes<T.type> / kElement;
  static constexpr int kVectorsPerLine = T.line_bytes() / kWidening / kVectorBytes;
  static constexpr int kLinesPerPass = Threads / kVectorsPerLine;
  static constexpr int kPasses = ceil_div(T.lines(), kLinesPerPass);
  static_assert(kLinesPerPass % (T.transposed || Many ? 8 : 2 * kRun) == 0 &&
                (kPasses == 1 || T.lines() % kLinesPerPass == 0));

  __device__ __forceinline__ static bool takes_part() {
    return kLinesPerPass <= T.lines() || threadIdx.x < T.lines() * kVectorsPerLine;
  }
  [[nodiscard]] __device__ __forceinline__ int lines_before(int pass) const {
    return T.transposed ? pass * kLinesPerPass : order_.offset(pass * kLinesPerPass);
  }
  [[nodiscard]] __device__ __forceinline__ bool is_inside(int pass) const {
    return lines_before(pass) < (T.transposed ? depth_left_ : (depth_left_ > 0 ? rows_left_ : 0));
  }
  [[nodiscard]] __device__ __forceinline__ bool is_left_alone(int pass) const {
    return Many && !T.transposed && lines_before(pass) >= rows_left_;
  }
  [[nodiscard]] __device__ __forceinline__ const u8* source(int pass) const {
    return source_ + (lines_before(pass) * line_bytes_);
  }
  [[nodiscard]] __device__ __forceinline__ u32 destination(u32 tile, int pass) const {
    return tile + offset_ + (pass * kLinesPerPass * T.line_bytes());
  }
  __device__ __forceinline__ void advance() {
    source_ += T.depth * (T.transposed ? line_bytes_ : kElement);
    depth_left_ -= T.depth;
  }

  const u8* source_ = nullptr;
  const u8* anywhere_ = nullptr;
  i64 line_bytes_ = 0;
  u32 offset_ = 0;
  int rows_left_ = 0;
  int depth_left_ = 0;
  TileRows order_{};
  uint4 held_[kPasses]{};
};

/// Reads a warp's fragments from a stage.
template <Features F, StagedTile T, class Mma, class Fragment, bool Left>
class FragmentReader {
 public:
  /// The warp's rows start at `first_row` of the tile.
  __device__ __forceinline__ explicit FragmentReader(int first_row) {
    if constexpr (kByMatrix) {
      const int matrix = lane_index() / 8;
      const int row = first_row + (8 * group_of(matrix));
      const int line = lane_index() % 8;
      offset_ = T.transposed ? staged_offset<T>((8 * word_of(matrix)) + line, 2 * row)
                             : staged_offset<T>(row + line, kVectorBytes * word_of(matrix));
    } else if constexpr (T.transposed) {
      offset_ = staged_offset<T>(lane_index() % 4, 2 * (first_row + (Mma::group_row(Left) & ~3)));
    } else {
      offset_ = staged_offset<T>(first_row + Mma::group_row(Left), 4 * kWords * Mma::place_in_row());
    }
  }

  /// The fragment's rows start `skipped` groups on.
  __device__ __forceinline__ void read(Fragment& fragment, u32 tile, int step, int skipped = 0) const {
#pragma unroll
    for (int group = 0; group < Fragment::kGroups; group += kByMatrix ? 4 / kWords : 1) {
      // Along a line, XOR moves on as adding would before the swizzle.
      const int row = (skipped + group) * Mma::kGroupRows;
      const u32 address = T.transposed ? tile + (offset_ ^ (2 * row)) + (step * kStepLines * T.line_bytes())
                                       : tile + (offset_ ^ (step * kStepBytes)) + (row * T.line_bytes());
      u32(*words)[kWords] = &fragment.words[group];
      if constexpr (kByMatrix) {
        u32 matrices[4];
        load_matrices<T.transposed>(matrices, address);
#pragma unroll
        for (int i = 0; i < 4; ++i) words[group_of(i)][word_of(i)] = matrices[i];
      } else if constexpr (T.transposed) {
        // The first tensor cores take four rows at one K from each lane.
        const uint2 low = load_shared_uint2(address);
        const uint2 high = load_shared_uint2(tile + (offset_ ^ (2 * row) ^ staged_offset<T>(4, 0)) +
                                             (step * kStepLines * T.line_bytes()));
        words[0][0] = low.x;
        words[0][1] = low.y;
        words[0][2] = high.x;
        words[0][3] = high.y;
      } else if constexpr (kWords == 1) {
        words[0][0] = __float_as_uint(load_shared_float(address));
      } else if constexpr (kWords == 2) {
        const uint2 v = load_shared_uint2(address);
        words[0][0] = v.x;
        words[0][1] = v.y;
      } else {
        const uint4 v = load_shared_uint4(address);
        words[0][0] = v.x;
        words[0][1] = v.y;
        words[0][2] = v.z;
        words[0][3] = v.w;
      }
    }
  }

 private:
  static constexpr int kWords = Fragment::kWords;
  static constexpr int kStepBytes = kWords * (F.load_matrix ? 16 : 4);
  static constexpr int kStepLines = F.load_matrix ? 16 : 8;
  static constexpr bool kByMatrix = F.load_matrix && T.granule == kVectorBytes && Fragment::kGroups * kWords % 4 == 0;

  // Four matrices are loaded in the order of the instruction's registers, so that none has to move.
  __device__ __forceinline__ static int group_of(int matrix) {
    return kWords == 1 ? matrix : (Left ? matrix % 2 : matrix / 2);
  }
  __device__ __forceinline__ static int word_of(int matrix) {
    return kWords == 1 ? 0 : (Left ? matrix / 2 : matrix % 2);
  }

  u32 offset_;
};

}  // namespace warpfit::kernels
