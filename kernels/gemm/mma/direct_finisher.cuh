#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/mma/rows.cuh"
#include "kernels/parts/elements.cuh"
#include "kernels/ptx/copy.cuh"
#include "kernels/ptx/global.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// Writes a warp's sums straight from its registers. The weight's rows were dealt out so that a lane's sums for one
/// token are neighbours in `out`.
template <TiledConfig C, class Sums>
class DirectFinisher {
 public:
  /// The warp's tile starts at the first row of `weight`, and at `first_row` of `out`.
  __device__ __forceinline__ DirectFinisher(const MmaParams& params, const TileRows& weight, int first_row)
      : p_(params.epilogue), column_(weight.in_out(Mma::left_row(0))) {
    if (kE.has_residual && weight.first < p_.columns) {
#pragma unroll
      for (int i = 0; i < C.warp_tokens; i += kWarp) {
        const int row = min(first_row + i + lane_index(), static_cast<int>(p_.rows) - 1);
        prefetch_line(static_cast<u16*>(p_.residual.data) + (row * p_.residual.row_stride) + weight.first);
      }
    }
    if constexpr (kE.has_bias) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int column = weight.in_operand((8 * i) + Mma::left_row(0));
        bias_[i] = load_bits<kE.bias>(address_of<kE.bias>({p_.bias.data, 0, p_.bias.column_stride}, 0, column));
      }
    }
  }

  __device__ __forceinline__ void run(const Sums& sums, int first_row) const {
    const int row = first_row + Mma::right_row(0);
    const int rows_left = column_ < p_.columns ? static_cast<int>(p_.rows) - row : 0;
    u32 residuals[kBatch][kWords];
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      // The residual may be `out`, so the compiler moves no load above a store.
      if (kE.has_residual && i % kBatch == 0) load_residuals(residuals, row, rows_left, i);
      u32 words[kWords];
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        Pair pair{output(sums, i, 2 * word), output(sums, i, (2 * word) + 1)};
        if constexpr (kE.has_residual) {
          const Pair residual = widen_pair<kE.out>(residuals[i % kBatch][word]);
          pair = {pair.low + residual.low, pair.high + residual.high};
        }
        words[word] = narrow_pair<kE.out, C.product.has.bf16_tensor_cores>(pair.low, pair.high);
      }
      store_words_if(token_of(i) < rows_left, place_in(p_.out, row, i), words);
    }
  }

 private:
  using Mma = Sums::Mma;
  static constexpr EpilogueConfig kE = C.epilogue;
  static constexpr int kHalves = kE.gated ? 2 : 1;
  // Of one lane.
  static constexpr int kRows = C.warp_width / 8;
  static constexpr int kTokens = C.warp_tokens / 4;
  static constexpr int kWords = kRows / kHalves / 2;
  static constexpr int kBatch = 4;

  __device__ __forceinline__ static int token_of(int i) { return (8 * (i / 2)) + (i % 2); }

  [[nodiscard]] __device__ __forceinline__ u16* place_in(const TypedView& view, int row, int i) const {
    return static_cast<u16*>(view.data) + (row * view.row_stride) + column_ + (token_of(i) * view.row_stride);
  }

  __device__ __forceinline__ void load_residuals(u32 (&batch)[kBatch][kWords], int row, int rows_left,
                                                 int first) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (u32& word : batch[i]) word = 0;
      load_words_if(batch[i], token_of(first + i) < rows_left, place_in(p_.residual, row, first + i));
    }
  }

  [[nodiscard]] __device__ __forceinline__ float output(const Sums& sums, int i, int column) const {
    float halves[kHalves];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = (column * kHalves) + half;
      halves[half] = sums.at(row / 2, i / 2, (2 * (row % 2)) + (i % 2));
      if constexpr (kE.has_bias) halves[half] += to_float<kE.bias>(bias_[row]);
    }
    return activate_and_gate<kE>(halves);
  }

  Epilogue p_;
  int column_;
  u32 bias_[kRows]{};
};

}  // namespace warpfit::kernels
