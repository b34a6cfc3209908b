#pragma once

#include "kernels/parts/fp8_decoding.cuh"
#include "kernels/parts/tile_shape.hpp"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/shared.cuh"

namespace warpfit::kernels {

/// Stores a vector as it is or, if it is `Stored` as E4M3 and the tile has 16 bits, as two.
template <Features F, Type T, Type Stored>
__device__ __forceinline__ void store_decoded(u32 address, uint4 vector) {
  if constexpr (Stored == T) {
    store_shared(address, vector);
  } else {
    const auto decoded = [](u32 first, u32 second) {
      return uint4{decode_pair<F, T, false>(first), decode_pair<F, T, true>(first), decode_pair<F, T, false>(second),
                   decode_pair<F, T, true>(second)};
    };
    store_shared(address, decoded(vector.x, vector.y));
    store_shared(address ^ kVectorBytes, decoded(vector.z, vector.w));
  }
}

/// For `TileLoader::start`: rows that lie evenly.
struct EvenRows {
  const u8* first;
  i64 stride_bytes;

  __device__ __forceinline__ const u8* operator()(int row) const {
    return first + (static_cast<u32>(row) * static_cast<u64>(stride_bytes));
  }
};

/// A block's threads copy rows from global memory to a tile. The tile must be free from `start` on, and may be read
/// after `finish`, a wait for the copies, and a barrier. Rows that are `Stored` as E4M3 are decoded on the way to a
/// 16-bit tile, and must then be multiplied by `kDecodedUnit`.
template <Features F, TileShape T, int Threads, Type Stored = T.type>
class TileLoader {
 public:
  /// Otherwise the rows wait in registers, and the tile need not be free until `finish`.
  static constexpr bool kAsync = F.async_copy && Stored == T.type;

  /// All but the first `rows` rows, which are at least one, and `columns` columns become zeros. `address_of(row)` is
  /// asked only about those. Each row is whole, aligned vectors.
  template <class Address>
  __device__ __forceinline__ void start(u32 tile, int rows, int columns, const Address& address_of) {
    start_passes(tile, rows, columns, [&](int pass) { return address_of(min(row(pass), rows - 1)); });
  }

  /// The same, in a third of the instructions.
  __device__ __forceinline__ void start(u32 tile, int rows, int columns, const EvenRows& even) {
    const u8* own = even(row(0));
    start_passes(tile, rows, columns, [&](int pass) {
      const u8* source = own + (pass * kRowsAtOnce * even.stride_bytes);
      return kAsync || row(pass) < rows ? source : even.first;
    });
  }

  /// Stands for a `start` that is not needed, so that the compiler sees the same constants, and no old rows, either
  /// way.
  __device__ __forceinline__ void skip(u32 tile, int columns) {
    *this = {};
    tile_ = tile;
    columns_ = columns;
  }

  __device__ __forceinline__ void finish() const {
    if constexpr (!kAsync) {
#pragma unroll
      for (int i = 0; i < kPasses * kRuns; ++i) {
        if (takes_part(i / kRuns))
          store_decoded<F, T.type, Stored>(destination(i / kRuns, i % kRuns), held_[i / kRuns][i % kRuns]);
      }
      if (rows_ >= T.rows && columns_ == T.columns) return;
#pragma unroll 1
      for (int i = 0; i < kPasses * kRuns; ++i) {
        if (takes_part(i / kRuns) && (row(i / kRuns) >= rows_ || !has_column(i % kRuns))) {
          store_decoded<F, T.type, Stored>(destination(i / kRuns, i % kRuns), uint4{});
        }
      }
    }
  }

 private:
  // Neighbouring threads take one span of a row, so a thread's other vectors of that row lie at fixed distances.
  static constexpr int kVector = kVectorBytes / kBytes<Stored>;
  static constexpr int kStoredSpan = TileShape{Stored, T.rows, T.columns}.span();
  static constexpr int kLanes = kStoredSpan / kVectorBytes;
  static constexpr int kRuns = T.columns / (kLanes * kVector);
  static constexpr int kRowsAtOnce = Threads / kLanes;
  static constexpr int kPasses = ceil_div(T.rows, kRowsAtOnce);

  __device__ __forceinline__ static int row(int pass) {
    return static_cast<int>(threadIdx.x / kLanes) + (pass * kRowsAtOnce);
  }
  __device__ __forceinline__ static int column(int run) {
    return (static_cast<int>(threadIdx.x % kLanes) + (run * kLanes)) * kVector;
  }
  __device__ __forceinline__ static bool takes_part(int pass) {
    return (pass + 1) * kRowsAtOnce <= T.rows || row(pass) < T.rows;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_column(int run) const {
    return (run + 1) * kLanes * kVector <= columns_ || column(run) < columns_;
  }
  [[nodiscard]] __device__ __forceinline__ u32 destination(int pass, int run) const {
    constexpr int kSwizzled = kRowsAtOnce % 8 == 0 ? 0 : 1;
    return tile_ + T.offset(row(kSwizzled * pass), column(0) * kBytes<T.type>) +
           ((1 - kSwizzled) * pass * kRowsAtOnce * T.row_bytes()) + (run * kLanes * kVector * kBytes<T.type>);
  }

  template <class Source>
  __device__ __forceinline__ void start_passes(u32 tile, int rows, int columns, const Source& source_of) {
    tile_ = tile;
    rows_ = rows;
    columns_ = columns;
    // All addresses come first: a look-up would not be moved above an earlier copy.
    const int own = column(0) * kBytes<Stored>;
    const u8* sources[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) sources[pass] = source_of(pass) + own;
#pragma unroll
    for (int i = 0; i < kPasses * kRuns; ++i) {
      const int pass = i / kRuns;
      const int run = i % kRuns;
      const int byte = run * kStoredSpan;
      if constexpr (!kAsync) {
        // A predicated load would be followed by moves, which wait for it.
        held_[pass][run] = load_vector(sources[pass] + (has_column(run) ? byte : -own));
      } else if (takes_part(pass)) {
        copy_vector_or_zeros_async(destination(pass, run), sources[pass] + byte, row(pass) < rows && has_column(run));
      }
    }
  }

  u32 tile_ = 0;
  int rows_ = 0;
  int columns_ = 0;
  uint4 held_[kPasses][kRuns]{};
};

}  // namespace warpfit::kernels
