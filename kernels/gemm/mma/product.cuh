#pragma once

#include "kernels/gemm/mma/config.hpp"
#include "kernels/parts/fp8_decoding.cuh"
#include "kernels/parts/warp_mma.cuh"

namespace warpfit::kernels {

/// A warp's sums for `Width` rows of the weight and `Tokens` rows of x.
template <MmaProduct P, int Width, int Tokens>
class WarpSums {
 public:
  using Mma = WarpMma<P.has, P.multiplied()>;
  static constexpr int kTokens = Tokens;
  static constexpr int kAtoms = Width / 16;
  static constexpr int kTokenGroups = Tokens / Mma::kGroupRows;

  /// A lane's share of one step, as it lies in memory. Any order of K will do that both operands share.
  template <Type T, int Rows>
  struct Fragment {
    static constexpr int kGroups = Rows / Mma::kGroupRows;
    static constexpr int kWords = Mma::kWords * kBytes<T> / kBytes<P.multiplied()>;
    u32 words[kGroups][kWords];
  };
  using WeightFragment = Fragment<P.weight, Width>;
  using XFragment = Fragment<P.x, Tokens>;

  /// For the groups of tokens from `First` up to `End`.
  template <int First = 0, int End = kTokenGroups>
  __device__ __forceinline__ void multiply(const WeightFragment& weight, const XFragment& x) {
    const auto left = decoded(weight);
    const auto right = decoded(x);
#pragma unroll
    for (int part = 0; part < Mma::kParts; ++part) {
#pragma unroll
      for (int i = kAtoms * First; i < kAtoms * End; ++i) {
        // Back and forth, so that each instruction shares an operand with the last.
        const int group = i / kAtoms;
        const int atom = group % 2 == 0 ? i % kAtoms : kAtoms - 1 - (i % kAtoms);
        Mma::multiply(sums_[atom][group], &left.words[atom * 16 / Mma::kGroupRows], right.words[group], part);
      }
    }
  }

  /// Adds sums that share their scales. The two functions take a row of the warp's tile.
  template <class WeightScale, class XScale>
  __device__ __forceinline__ void add_scaled(const WarpSums& block, const WeightScale& weight_scale,
                                             const XScale& x_scale) {
    // A lane's sums in an atom lie in two rows of the weight, told apart by bit 1 of their index.
    float of_weight[kAtoms][2];
#pragma unroll
    for (int i = 0; i < 2 * kAtoms; ++i)
      of_weight[i / 2][i % 2] = weight_scale((16 * (i / 2)) + Mma::left_row(2 * (i % 2)));
#pragma unroll
    for (int group = 0; group < kTokenGroups; ++group) {
#pragma unroll
      for (int i = 0; i < Mma::kSums; ++i) {
        if ((i & 2) != 0) continue;
        const float of_x = P.scales_x() ? x_scale((group * Mma::kGroupRows) + Mma::right_row(i)) : 1.0F;
#pragma unroll
        for (int j = 0; j < 2 * kAtoms; ++j) {
          float& sum = sums_[j / 2][group][i + (2 * (j % 2))];
          sum = fmaf(block.sums_[j / 2][group][i + (2 * (j % 2))] * of_x, of_weight[j / 2][j % 2], sum);
        }
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ float at(int atom, int group, int i) const {
    return sums_[atom][group][i] * (kUnit<P.x> * kUnit<P.weight>);
  }

  /// Calls `visit(token, weight row, sum)` for the lane's sums of `Count` tokens, counted from `first`.
  template <int Count, class Visit>
  __device__ __forceinline__ void for_each(int first, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < Count / Mma::kGroupRows * kAtoms * Mma::kSums; ++i) {
      const int sum = i % Mma::kSums;
      const int atom = i / Mma::kSums % kAtoms;
      const int group = i / Mma::kSums / kAtoms;
      visit((group * Mma::kGroupRows) + Mma::right_row(sum), (16 * atom) + Mma::left_row(sum),
            at(atom, (first / Mma::kGroupRows) + group, sum));
    }
  }

 private:
  template <Type T>
  static constexpr float kUnit = T == P.multiplied() ? 1.0F : kDecodedUnit<P.has, P.multiplied()>;

  template <Type T, int Rows>
  __device__ __forceinline__ static Fragment<P.multiplied(), Rows> decoded(const Fragment<T, Rows>& raw) {
    if constexpr (T == P.multiplied()) {
      return raw;
    } else {
      Fragment<P.multiplied(), Rows> wide{};
#pragma unroll
      for (int group = 0; group < Rows / Mma::kGroupRows; ++group) {
#pragma unroll
        for (int i = 0; i < Mma::kWords / 2; ++i) {
          wide.words[group][2 * i] = decode_pair<P.has, P.multiplied(), false>(raw.words[group][i]);
          wide.words[group][(2 * i) + 1] = decode_pair<P.has, P.multiplied(), true>(raw.words[group][i]);
        }
      }
      return wide;
    }
  }

  float sums_[kAtoms][kTokenGroups][Mma::kSums]{};
};

}  // namespace warpfit::kernels
