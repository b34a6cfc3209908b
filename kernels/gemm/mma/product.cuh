#pragma once

#include "kernels/gemm/mma/config.hpp"
#include "kernels/parts/block_scales.cuh"
#include "kernels/parts/warp_mma.cuh"

namespace warpfit::kernels {

/// A lane's share of one step, as it lies in memory. Any order of K will do that both operands share.
template <MmaProduct P, Type T, int Rows>
struct StepFragment {
  static constexpr int kGroups = Rows / WarpMma<P.has, P.multiplied()>::kGroupRows;
  static constexpr int kWords = bytes_of(T, P.step()) / (P.has.load_matrix ? 16 : 4);
  u32 words[kGroups][kWords];
};

/// In the type that is multiplied, and without its scales.
template <Pairing Order = Pairing::natural, MmaProduct P, Type T, int Rows>
__device__ __forceinline__ StepFragment<P, P.multiplied(), Rows> decoded(const StepFragment<P, T, Rows>& raw) {
  StepFragment<P, P.multiplied(), Rows> wide{};
#pragma unroll
  for (int group = 0; group < StepFragment<P, T, Rows>::kGroups; ++group) {
    auto& words = wide.words[group];
#pragma unroll
    for (int i = 0; i < StepFragment<P, T, Rows>::kWords; ++i) {
      if constexpr (T == P.multiplied()) {
        words[i] = raw.words[group][i];
      } else if constexpr (T == Type::e2m1x2) {
        place_e2m1<P.multiplied(), Order>(raw.words[group][i], words);
      } else {
        words[2 * i] = decode_pair<P.has, P.multiplied(), false>(raw.words[group][i]);
        words[(2 * i) + 1] = decode_pair<P.has, P.multiplied(), true>(raw.words[group][i]);
      }
    }
    if constexpr (T == P.multiplied() && Order == Pairing::apart) pair_apart(words);
  }
  return wide;
}

/// A warp's sums for `Width` rows of the weight and `Tokens` rows of x. An operand that is `Across` was staged
/// transposed.
template <MmaProduct P, int Width, int Tokens, bool WeightAcross = false, bool XAcross = false>
class WarpSums {
 public:
  using Mma = WarpMma<P.has, P.multiplied()>;
  static constexpr int kTokens = Tokens;
  static constexpr int kAtoms = Width / 16;
  static constexpr int kTokenGroups = Tokens / Mma::kGroupRows;

  using WeightFragment = StepFragment<P, P.weight, Width>;
  using XFragment = StepFragment<P, P.x, Tokens>;
  using DecodedWeight = StepFragment<P, P.multiplied(), Width>;

  /// A lane's sums lie in two rows of each atom, its lines, which bit 1 of their index tells apart.
  __device__ __forceinline__ static int row_of(int line) { return (16 * (line / 2)) + Mma::left_row(2 * (line % 2)); }

  /// For the groups of tokens from `First` up to `End`.
  template <int First = 0, int End = kTokenGroups>
  __device__ __forceinline__ void multiply(const WeightFragment& weight, const XFragment& x) {
    multiply_decoded<First, End>(decoded(weight), decoded(x), 0);
  }

  /// `right` starts at the sums' `first_group`.
  template <int First, int End, class Right>
  __device__ __forceinline__ void multiply_decoded(const DecodedWeight& left, const Right& right, int first_group) {
#pragma unroll
    for (int pass = 0; pass < Right::kWords / Mma::kWords * Mma::kParts; ++pass) {
      const auto top = words_from(left, pass / Mma::kParts * Mma::kWords);
      const auto side = words_from(right, pass / Mma::kParts * Mma::kWords);
#pragma unroll
      for (int i = kAtoms * First; i < kAtoms * End; ++i) {
        // Back and forth, so that each instruction shares an operand with the last.
        const int group = i / kAtoms;
        const int atom = group % 2 == 0 ? i % kAtoms : kAtoms - 1 - (i % kAtoms);
        Mma::template multiply<WeightAcross, XAcross>(
            sums_[atom][first_group + group], &top.at[atom * 16 / Mma::kGroupRows], side.at[group], pass % Mma::kParts);
      }
    }
  }

  /// Adds sums that share their scales, from `first_group` on. `weight_scale` takes a line, and `x_scale` a token.
  template <class Block, class WeightScale, class XScale>
  __device__ __forceinline__ void add_scaled(const Block& block, const WeightScale& weight_scale, const XScale& x_scale,
                                             int first_group = 0) {
    float of_weight[2 * kAtoms];
#pragma unroll
    for (int line = 0; line < 2 * kAtoms; ++line) of_weight[line] = weight_scale(line);
#pragma unroll
    for (int group = 0; group < Block::kTokenGroups; ++group) {
#pragma unroll
      for (int i = 0; i < Mma::kSums; ++i) {
        if ((i & 2) != 0) continue;
        const float of_x = P.scales_x() ? x_scale(((first_group + group) * Mma::kGroupRows) + Mma::right_row(i)) : 1.0F;
#pragma unroll
        for (int line = 0; line < 2 * kAtoms; ++line) {
          float& sum = sums_[line / 2][first_group + group][i + (2 * (line % 2))];
          sum = fmaf(block.sums_[line / 2][group][i + (2 * (line % 2))] * of_x, of_weight[line], sum);
        }
      }
    }
  }

  /// NVFP4 has them, and x may have been NVFP4 beside any weight with block scales.
  __device__ __forceinline__ void apply_global_scales(const MmaParams& params) {
    if constexpr (P.block != 0) factor_ *= global_scale_of(params.x) * global_scale_of(params.weight);
  }

  [[nodiscard]] __device__ __forceinline__ float at(int atom, int group, int i) const {
    return sums_[atom][group][i] * factor_;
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
  template <MmaProduct, int, int, bool, bool>
  friend class WarpSums;

  /// What decoding leaves to be multiplied.
  static constexpr float unit_of(Type type) {
    if (type == P.multiplied()) return 1.0F;
    if (type == Type::e4m3) return kDecodedUnit<P.has, P.multiplied()>;
    if (P.block == 16) return kNvfp4Unit<P.multiplied()>;
    return P.scales_block_sums() ? kPlacedUnit<Type::fp16> : 1.0F;
  }

  template <int Groups>
  struct Operand {
    u32 at[Groups][Mma::kWords];
  };
  /// One instruction's part of a step.
  template <class Fragment>
  __device__ __forceinline__ static Operand<Fragment::kGroups> words_from(const Fragment& fragment, int first) {
    Operand<Fragment::kGroups> operand{};
#pragma unroll
    for (int i = 0; i < Fragment::kGroups * Mma::kWords; ++i) {
      operand.at[i / Mma::kWords][i % Mma::kWords] = fragment.words[i / Mma::kWords][first + (i % Mma::kWords)];
    }
    return operand;
  }

  float sums_[kAtoms][kTokenGroups][Mma::kSums]{};
  float factor_ = unit_of(P.x) * unit_of(P.weight);
};

}  // namespace warpfit::kernels
