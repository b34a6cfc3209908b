#pragma once

#include "kernels/attention/mma/backward_config.hpp"
#include "kernels/attention/scoring.cuh"
#include "kernels/parts/sum_tile.cuh"

namespace warpfit::kernels {

/// The shifts or the means of a chunk's queries: in a stage if those are its columns, and in registers if its lines.
template <BackwardConfig C>
struct QueryStatistic {
  u32 address;  ///< Of the lane's first column.
  float lines[C.warp_rows / 8];

  [[nodiscard]] __device__ __forceinline__ float2 at(int pair, int line) const {
    if constexpr (C.keys_outside) return load_shared_float2(address + (32 * pair));
    return {lines[line], lines[line]};
  }
};

/// How a team adds up its warps' dot products, of which there are two kinds: all `give`, meet at a barrier, and `take`.
template <BackwardConfig C>
class TeamSums {
 public:
  using Tile = SumTile<C.has, 16, C.chunk>;

  __device__ __forceinline__ static void give(const Tile& tile, int warp, int kind) {
#pragma unroll
    for (int i = 0; i < Tile::kPairs; ++i) {
      const float* x = &tile.atoms[0][4 * i];
      store_shared(place(warp, kind, i), float4{x[0], x[1], x[2], x[3]});
    }
  }

  __device__ __forceinline__ static void take(Tile& tile, int warp, int kind) {
#pragma unroll
    for (int i = 0; i < (C.team - 1) * Tile::kPairs; ++i) {
      const float4 other = load_shared_float4(place(warp ^ (1 + (i / Tile::kPairs)), kind, i % Tile::kPairs));
      float* x = &tile.atoms[0][4 * (i % Tile::kPairs)];
      x[0] += other.x;
      x[1] += other.y;
      x[2] += other.z;
      x[3] += other.w;
    }
  }

 private:
  __device__ __forceinline__ static u32 place(int warp, int kind, int vector) {
    return shared_base() + C.exchange_offset() + (((2 * warp) + kind) * C.exchange_bytes()) +
           (((vector * kWarp) + lane_index()) * kVectorBytes);
  }
};

/// A warp's chunk of pairs, from their dot products to the gradients by those.
template <BackwardConfig C, Variant V, class ScoreMod, class MaskMod>
class BackwardPairs {
 public:
  using Tile = SumTile<C.has, C.warp_rows, C.chunk>;
  using PairScoring = Scoring<V, ScoreMod, MaskMod, C.tiling()>;

  __device__ __forceinline__ BackwardPairs(const PairScoring& scoring, const DropoutPattern& dropout, int first_outer,
                                           int first_inner)
      : scoring_(scoring), dropout_(dropout), first_outer_(first_outer), first_(first_inner + Tile::first_column()) {}

  /// Finds the probabilities. Only the hiding is in a branch, so the exponentials can overlap the next product.
  __device__ __forceinline__ void weigh(const Tile& dots, const QueryStatistic<C>& shifts, bool masked) {
    if constexpr (C.trains) dots_ = dots;
    const float unit = scoring_.unit();
    for_each(shifts, [&](int line, int j, float shift) {
      const auto [score, slope] = scoring_.score(at(dots, line, j), outer(line), first_ + line_offset(j));
      // An additive mask may hold the lowest finite number, whose product with the unit would overflow.
      at(weights_, line, j) = V.modifies() ? (score - shift) * unit : fmaf(score, unit, -shift);
      at(slopes_, line, j) = slope;
    });
    if (masked) hide();
    for_each([&](int line, int j) { at(weights_, line, j) = fast_exp2(at(weights_, line, j)); });
    if constexpr (V.dropout) {
#pragma unroll
      for (int line = 0; line < kLines; line += kShareDraws ? 2 : 1) {
        scoring_.template undropped<kLength, kShareDraws>(dropout_, outer(line), first_, undropped_[line]);
      }
    }
  }

  /// After dropout, but without its gain.
  [[nodiscard]] __device__ __forceinline__ Tile probabilities() const {
    Tile kept;
    for_each([&](int line, int j) { at(kept, line, j) = is_undropped(line, j) ? at(weights_, line, j) : 0; });
    return kept;
  }

  /// Turns gradients by the probabilities into those by the scaled dot products. They are not scaled until they have
  /// been summed, which keeps small ones within fp16's range. One warp of a team `leads`.
  __device__ __forceinline__ void differentiate(Tile& gradients, const QueryStatistic<C>& means, bool leads) const {
    for_each(means, [&](int line, int j, float mean) {
      float& gradient = at(gradients, line, j);
      const float weight = at(weights_, line, j);
      if constexpr (V.dropout) gradient *= is_undropped(line, j) ? dropout_.gain() : 0;
      gradient -= mean;
      if constexpr (C.trains) {
        scoring_.train(at(dots_, line, j), outer(line), first_ + line_offset(j),
                       leads && weight != 0 ? gradient * weight : 0);
      }
      gradient *= weight * at(slopes_, line, j);
    });
  }

 private:
  static constexpr int kLines = Tile::kLines;
  static constexpr int kLength = C.chunk / 4;
  static constexpr bool kShareDraws = C.has.load_matrix;

  __device__ __forceinline__ static float& at(Tile& tile, int line, int j) { return tile.at(line, j / 2, j % 2); }
  __device__ __forceinline__ static float at(const Tile& tile, int line, int j) { return tile.at(line, j / 2, j % 2); }

  template <class Visit>
  __device__ __forceinline__ static void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kLines * kLength; ++i) visit(i % kLines, i / kLines);
  }

  template <class Visit>
  __device__ __forceinline__ static void for_each(const QueryStatistic<C>& statistic, const Visit& visit) {
#pragma unroll
    for (int pair = 0; pair < kLength / 2; ++pair) {
      float2 values{};
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        if (line == 0 || !C.keys_outside) values = statistic.at(pair, line);
        visit(line, 2 * pair, values.x);
        visit(line, (2 * pair) + 1, values.y);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ int outer(int line) const { return first_outer_ + Tile::row(line); }

  [[nodiscard]] __device__ __forceinline__ bool is_undropped(int line, int j) const {
    return !V.dropout || (kShareDraws ? undropped_[line & ~1][line % 2] : undropped_[line][0]).has(j);
  }

  __device__ __forceinline__ void hide() {
    LineBits<kLength> kept[kLines];
#pragma unroll
    for (int line = 0; line < kLines; ++line) kept[line] = scoring_.template kept<kLength>(outer(line), first_);
    for_each([&](int line, int j) {
      if (kept[line].has(j)) return;
      at(weights_, line, j) = -infinity();
      // A function need not have a slope where it is hidden.
      if constexpr (V.score_mod) at(slopes_, line, j) = 0;
    });
  }

  const PairScoring& scoring_;
  const DropoutPattern& dropout_;
  int first_outer_;
  int first_;
  Tile weights_;
  Tile slopes_;
  Tile dots_;
  LineBits<kLength> undropped_[kLines][2]{};
};

}  // namespace warpfit::kernels
