#pragma once

#include "kernels/gemm/mma/product.cuh"

namespace warpfit::kernels {

/// Decodes a lane's weights over `Depth` values of K, in any format, and applies the block scales of those that have
/// them. A step's values must be neighbours in K, with the first ones in the first lane of those that share a row.
template <MmaProduct P, class Sums, int Depth>
class WeightDecoder {
 public:
  /// FP4 decodes quicker out of order, which pays while reordering x costs less.
  static constexpr Pairing kPairing =
      P.weight == Type::e2m1x2 && Sums::kTokens <= 16 ? Pairing::apart : Pairing::natural;

  /// `codes_of(row, i)` is the i-th word of scales of a row of the warp's tile.
  template <class Codes>
  __device__ __forceinline__ explicit WeightDecoder(const Codes& codes_of) {
    if constexpr (P.block != 0) {
#pragma unroll
      for (int i = 0; i < kLines * kWords; ++i) {
        const int line = i / kWords;
        const int row = P.scales_block_sums() ? Sums::row_of(line) : (line * Mma::kGroupRows) + Mma::group_row(true);
        if constexpr (P.block < P.step()) {
          // A step spans two blocks, and a lane's values lie in one.
          const u32 first = codes_of(row, 2 * (i % kWords));
          const u32 second = Depth > 4 * P.block ? codes_of(row, (2 * (i % kWords)) + 1) : 0;
          codes_[line][i % kWords] = __byte_perm(first, second, Mma::place_in_row() < 2 ? 0x6420 : 0x7531);
        } else {
          codes_[line][i % kWords] = codes_of(row, i % kWords);
        }
      }
    }
  }

  /// Calls `work(decode)`, where `decode(fragment, step)` gives the fragment as it is multiplied. The whole warp calls
  /// it.
  template <class Work>
  __device__ __forceinline__ void with_decoding(const Work& work) const {
    if constexpr (P.weight == Type::e2m1x2 && P.block == 32 && !P.scales_block_sums()) {
      u32 all = 0;
#pragma unroll
      for (int i = 0; i < kLines * kWords; ++i) all |= codes_[i / kWords][i % kWords];
      if (__all_sync(kAllLanes, are_small_e8m0(all))) {
        return work([&](const Raw& raw, int step) { return decode<true>(raw, step); });
      }
    }
    work([&](const Raw& raw, int step) { return decode<false>(raw, step); });
  }

  /// Adds the products of `Steps` steps, from `first` on, to the sums of a `Slice` of tokens that starts at
  /// `first_group`. `weight(step)` is decoded, and `x(step)` is not.
  template <class Slice, int Steps, class Into, class Weight, class X>
  __device__ __forceinline__ void multiply(Into& sums, int first_group, int first, const Weight& weight,
                                           const X& x) const {
    constexpr int kTogether = P.scales_block_sums() ? P.block / P.step() : 1;
#pragma unroll
    for (int step = first; step < first + Steps; step += kTogether) {
      if constexpr (P.scales_block_sums()) {
        Slice block;
#pragma unroll
        for (int i = step; i < step + kTogether; ++i) {
          block.template multiply_decoded<0, Slice::kTokenGroups>(weight(i), decoded<kPairing>(x(i)), 0);
        }
        const int index = step / kTogether;
        const auto scale = [&](int line) {
          return from_e8m0(static_cast<u8>(codes_[line][index / 4] >> (8 * (index % 4))));
        };
        sums.add_scaled(block, scale, [](int) { return 1.0F; }, first_group);
      } else {
        sums.template multiply_decoded<0, Slice::kTokenGroups>(weight(step), decoded<kPairing>(x(step)), first_group);
      }
    }
  }

 private:
  using Mma = Sums::Mma;
  using Raw = Sums::WeightFragment;
  static constexpr Type kT = P.multiplied();
  /// The K from one of a lane's scales to its next.
  static constexpr int kSpan = P.block > P.step() ? P.block : P.step();
  static constexpr int kWords = ceil_div(Depth / kSpan, 4);
  static constexpr int kLines = P.scales_block_sums() ? 2 * Sums::kAtoms : Raw::kGroups;

  template <bool Small, bool High>
  __device__ __forceinline__ static u32 factors(u32 codes) {
    if constexpr (P.block == 16) return e4m3_factors<P.has, kT, High>(codes);
    return Small ? small_e8m0_factors<High>(codes) : e8m0_factors<High>(codes);
  }

  template <bool Small>
  [[nodiscard]] __device__ __forceinline__ Sums::DecodedWeight decode(const Raw& raw, int step) const {
    auto wide = decoded<kPairing>(raw);
    if constexpr (P.block != 0 && !P.scales_block_sums()) {
      const int index = step * P.step() / kSpan;
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        const u32 codes = codes_[line][index / 4];
        const u32 two = (index & 2) == 0 ? factors<Small, false>(codes) : factors<Small, true>(codes);
#pragma unroll
        for (u32& pair : wide.words[line]) {
          if constexpr (P.weight == Type::e2m1x2 && P.block == 32 && !Small)
            pair = multiply_pairs<kT>(pair, kPlacedUnits);
          pair = scale_pair<kT>(pair, two, index % 2);
        }
      }
    }
    return wide;
  }

  u32 codes_[kLines][kWords]{};
};

}  // namespace warpfit::kernels
