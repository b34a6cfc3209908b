// The simt family's kernel for many rows. Each thread sums an 8x8 piece of a 128x128 tile in registers, while the next
// eight columns of both operands travel from global memory to the other half of shared memory.
#include "kernels/built_in/readers.cuh"
#include "kernels/built_in/tiles.cuh"

namespace warpfit::kernels {

inline constexpr int kEdge = kSquareTile.rows;
inline constexpr int kDepth = kSquareTile.depth;
inline constexpr int kHalfEdge = kEdge / 2;
/// The padding puts the two quads of a row in different banks.
inline constexpr int kPitch = kEdge + kQuad;
inline constexpr int kPanel = kDepth * kPitch;
inline constexpr int kPiece = 2 * kQuad;
inline constexpr u32 kBand = 8;

/// One thread's part in moving an operand to shared memory, where it lies transposed.
template <class Reader>
struct Mover {
  int slot;
  int offset;
  u32 row = 0;
  TypedView line{};
  RawQuad raw{};
  float scale = 1.0F;

  /// Neighbouring threads read along the operand's shorter stride.
  __device__ __forceinline__ explicit Mover(const TypedView& view) {
    const bool along_rows = view.row_stride < view.column_stride;
    slot = static_cast<int>(along_rows ? threadIdx.x % kEdge : threadIdx.x / 2);
    offset = static_cast<int>(along_rows ? threadIdx.x / kEdge : threadIdx.x % 2) * kQuad;
  }

  __device__ __forceinline__ void start(const ScaledView& view, const Tile& tile, i64 own_row) {
    row = static_cast<u32>(own_row);
    line = row_of(tile.operand(view).values, own_row);
    fetch(view, tile, 0);
  }

  __device__ __forceinline__ void fetch(const ScaledView& view, const Tile& tile, u32 column) {
    const Place place = place_at(row, column + offset, tile.depth);
    raw = Reader::fetch(line, place);
    if constexpr (Reader::kBlocks != Blocks::none) {
      if (column % (1U << view.column_shift) == 0) scale = scale_at(tile.operand(view), place);
    }
  }

  __device__ __forceinline__ void deliver(float* panel) const {
    Quad quad = Reader::decode(line, raw);
    if constexpr (Reader::kBlocks != Blocks::none) quad = times(quad, scale);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) panel[(offset + i) * kPitch + slot] = quad.at[i];
  }
};

/// A piece is a quad from each half of the tile, which keeps a warp's 16-byte reads free of bank conflicts.
__device__ __forceinline__ void read_piece(const float* line, float (&piece)[kPiece]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const RawQuad raw = fetch_packed<4>(line + half * kHalfEdge);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) piece[half * kQuad + i] = float_from_bits(raw.word[i]);
  }
}

__device__ __forceinline__ void multiply(const float* x_panel, const float* weight_panel,
                                         float (&sums)[kPiece][kPiece]) {
#pragma unroll
  for (int k = 0; k < kDepth; ++k) {
    float x[kPiece];
    float weight[kPiece];
    read_piece(x_panel + k * kPitch, x);
    read_piece(weight_panel + k * kPitch, weight);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
#pragma unroll
      for (int j = 0; j < kPiece; ++j) sums[i][j] = fmaf(x[i], weight[j], sums[i][j]);
    }
  }
}

/// Where a thread's piece starts. A warp covers 4x8 pieces.
struct Seat {
  int down;
  int across;
};

__device__ __forceinline__ Seat seat_of(int thread) {
  const int warp = thread / kWarp;
  const int lane = thread % kWarp;
  return {(warp / 2 * 4 + lane / 8) * kQuad, (warp % 2 * 8 + lane % 8) * kQuad};
}

/// Passes the sums through shared memory, two rows of each piece at a time, so that the epilogue is compiled once.
__device__ __forceinline__ void finish_tile(const SimtLinearParams& params, const Tile& tile, Seat seat,
                                            const float (&sums)[kPiece][kPiece], float* shared) {
  constexpr int kStagedRows = 2 * kHalfEdge / kQuad;
  static_assert(kStagedRows * kPitch <= kSquareTile.shared_floats);
  const float global_scale = tile.global_scale(params);
#pragma unroll 1
  for (int pass = 0; pass < kPiece / 2; ++pass) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (i / 2 != pass) continue;
      float* line = shared + (seat.down / 2 + i % 2) * kPitch + seat.across;
#pragma unroll
      for (int j = 0; j < kPiece; ++j) line[j / kQuad * kHalfEdge + j % kQuad] = sums[i][j] * global_scale;
    }
    __syncthreads();
#pragma unroll 1
    for (int staged = threadIdx.x / kWarp; staged < kStagedRows; staged += kSimtThreads / kWarp) {
      const int in_tile = pass / 2 * kHalfEdge + staged / 2 * kQuad + pass % 2 * 2 + staged % 2;
      finish_in_tile(tile.epilogue(params), kEdge, tile.row + in_tile, tile.column, threadIdx.x % kWarp * kQuad,
                     shared + staged * kPitch);
    }
  }
}

template <class Reader>
__device__ __forceinline__ void run_tile(const SimtLinearParams& params, const Tile& tile) {
  extern __shared__ __align__(16) float shared[];
  Mover<Reader> x(params.x.values);
  Mover<Reader> weight(params.weight.values);
  x.start(params.x, tile, min(tile.row + x.slot, tile.end_row - 1));
  weight.start(params.weight, tile, weight_row(params.epilogue, kEdge, tile.column, weight.slot));

  const Seat seat = seat_of(threadIdx.x);
  float sums[kPiece][kPiece] = {};
#pragma unroll 1
  for (u32 k = 0; k < tile.depth; k += kDepth) {
    // One barrier is enough: these panels were last read before the previous one.
    float* panels = shared + k / kDepth % 2 * 2 * kPanel;
    x.deliver(panels);
    weight.deliver(panels + kPanel);
    x.fetch(params.x, tile, k + kDepth);
    weight.fetch(params.weight, tile, k + kDepth);
    __syncthreads();
    multiply(panels + seat.down, panels + kPanel + seat.across, sums);
  }
  finish_tile(params, tile, seat, sums, shared);
}

extern "C" __global__ void __launch_bounds__(kSimtThreads, 2) warpfit_tiled_packed(const SimtLinearParams params) {
  for_each_tile(params, kSquareTile, kBand,
                [&](const Tile& tile) { run_tile<PackedReader<Type::fp32>>(params, tile); });
}

extern "C" __global__ void __launch_bounds__(kSimtThreads, 2) warpfit_tiled(const SimtLinearParams params) {
  for_each_tile(params, kSquareTile, kBand, [&](const Tile& tile) { run_tile<AnyReader>(params, tile); });
}

}  // namespace warpfit::kernels
