#pragma once

#include "kernels/attention/softmax.cuh"
#include "kernels/attention/wgmma/tile.cuh"

namespace warpfit::kernels {

/// Turns a warp's scores into the left operand of the product with the values.
///
/// A warpgroup's softmax must fit into the time that the others hold the tensor cores. So most tiles take a quick way
/// with no maximum, shuffle or rescaling: their weights are taken against the maximum as it stands, and the exact way
/// is only gone back to if one of them is too large.
template <WgmmaForwardConfig C, Variant V, class Rules>
class Weigher {
 public:
  static constexpr int kLine = C.keys / 4;
  static constexpr int kSteps = C.keys * kBytes<C.input> / 32;
  using Scores = float[2 * kLine];
  using Weights = u32[kSteps][4];
  using Bits = LineBits<kLine>[2];

  /// The thread's first pair in the tile.
  struct Place {
    int query;
    int key;
  };

  /// The quick way does not learn the largest score.
  __device__ __forceinline__ explicit Weigher(bool may_hurry) : may_hurry_(may_hurry) {}

  /// Turns dot products into scores.
  __device__ __forceinline__ static void score(Scores& dots, const Rules& rules, Place at) {
    each_pair([&](int h, int j) {
      float& pair = dots[sum_index(h, j)];
      pair = rules.score(pair, at.query + (8 * h), at.key + line_offset(j)).score;
    });
  }

  __device__ __forceinline__ static void mask(Scores& scores, PositiveUnit unit, const Bits& kept) {
    if (unit.negates) each_pair([&](int h, int j) { scores[sum_index(h, j)] = -scores[sum_index(h, j)]; });
    hide([&](int h, int j) -> float& { return scores[sum_index(h, j)]; }, kept, -infinity());
  }

  /// False if the last tiles advise against the quick way, or its weights are of no use.
  __device__ __forceinline__ bool try_quickly(Weights& weights, const Scores& scores, float unit,
                                              const Bits& undropped) {
    if (!calm_) return false;
    const float offsets[2] = {rows_[0].offset(unit), rows_[1].offset(unit)};
    float sums[2] = {};
    float lines[2][kLine];
    each_pair([&](int h, int j) {
      lines[h][j] = fast_exp2(fmaf(scores[sum_index(h, j)], unit, offsets[h]));
      sums[h] = j == 0 ? lines[h][j] : sums[h] + lines[h][j];
    });
    round(weights, lines, undropped);
    if (!__all_sync(kAllLanes, kFp8 ? !saturates(weights) : sums[0] + sums[1] <= kLargestSum)) return false;
    rows_[0].add(sums[0]);
    rows_[1].add(sums[1]);
    return true;
  }

  /// Returns what earlier sums must be multiplied by.
  __device__ __forceinline__ float2 weigh(Weights& weights, const Scores& scores, float unit, const Bits& undropped) {
    float lines[2][kLine];
    each_pair([&](int h, int j) { lines[h][j] = scores[sum_index(h, j)]; });
    const float2 corrections{rows_[0].absorb(lines[0], unit), rows_[1].absorb(lines[1], unit)};
    round(weights, lines, undropped);
    // Rising scores tend to go on rising. A first tile says nothing of that, which FP8's little room cannot risk.
    const bool steady = fminf(corrections.x, corrections.y) > kSteepestRise || (fresh_ && !kFp8);
    calm_ = __all_sync(kAllLanes, may_hurry_ && steady && rows_[0].is_settled() && rows_[1].is_settled());
    fresh_ = false;
    return corrections;
  }

  __device__ __forceinline__ void finish(RowResult (&results)[2], float unit) const {
    results[0] = rows_[0].result(unit);
    results[1] = rows_[1].result(unit);
  }

 private:
  static constexpr bool kFp8 = C.is_fp8();
  /// E4M3 reaches 448, so this leaves the quick way a factor of 7, and small weights 15 octaves.
  static constexpr int kBoost = kFp8 ? 6 : 0;
  static constexpr float kLargestSum = C.input == Type::bf16 ? 0x1p20F : 0x1p15F;
  static constexpr float kSteepestRise = kFp8 ? 0.125F : 0x1p-8F;

  /// Key by key, so that a step's weights are rounded, and their registers freed, before the next step's are made.
  template <class Visit>
  __device__ __forceinline__ static void each_pair(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 2 * kLine; ++i) visit(i / 2 % 2, (i / 4 * 2) + (i % 2));
  }

  /// Line by line, which lets one instruction turn several bits into predicates.
  template <class PairAt>
  __device__ __forceinline__ static void hide(const PairAt& pair_at, const Bits& kept, float hidden) {
#pragma unroll
    for (int i = 0; i < 2 * kLine; ++i) {
      float& pair = pair_at(i / kLine, i % kLine);
      pair = kept[i / kLine].has(i % kLine) ? pair : hidden;
    }
  }

  __device__ __forceinline__ static void round(Weights& weights, float (&lines)[2][kLine], const Bits& undropped) {
    if constexpr (V.dropout) hide([&](int h, int j) -> float& { return lines[h][j]; }, undropped, 0);
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const float* w = &lines[i % 2][i / 2 * (4 / kBytes<C.input>)];
      if constexpr (kFp8) {
        weights[i / 4][i % 4] = narrow_to_e4m3(w[0], w[1], w[2], w[3]);
      } else {
        weights[i / 4][i % 4] = narrow_pair<C.input>(w[0], w[1]);
      }
    }
  }

  /// Adding 2 carries into a code's top bit only from 448 and from NaN.
  __device__ __forceinline__ static bool saturates(const Weights& weights) {
    u32 carries = 0;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) carries |= weights[i / 4][i % 4] + 0x02020202U;
    return (carries & 0x80808080U) != 0;
  }

  RunningSoftmax<V.modifies(), kBoost> rows_[2];
  bool may_hurry_;
  bool calm_ = false;
  bool fresh_ = true;
};

}  // namespace warpfit::kernels
