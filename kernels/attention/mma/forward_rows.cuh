#pragma once

#include "kernels/attention/mma/forward_job.cuh"
#include "kernels/attention/softmax.cuh"
#include "kernels/parts/fp8_decoding.cuh"
#include "kernels/parts/warp_product.cuh"

namespace warpfit::kernels {

/// A warp's rows: their softmax and their sums of values, from the first tile of scores to the results.
template <ForwardConfig C, Variant V, class ScoreMod, class MaskMod>
class ForwardRows {
 public:
  using Job = ForwardJob<C, V.ragged>;
  using Scores = SumTile<C.has, C.warp_rows, C.warp_keys>;

  __device__ __forceinline__ ForwardRows(const AttentionParams& p, const Job& job, int first_row)
      : p_(p),
        job_(job),
        first_row_(first_row),
        scorings_{scoring_of(0), scoring_of(1), scoring_of(2), scoring_of(3)},
        unit_(scorings_[0].unit()),
        dropout_(V.dropout ? dropout_pattern(p.dropout) : DropoutPattern(0, 0, 0)) {}

  /// Turns dot products into scores, and those of hidden pairs into -inf.
  __device__ __forceinline__ void score(Scores& dots, int first_key, bool masked) const {
    const int first = first_key + Scores::first_column();
    if constexpr (V.modifies()) {
      for_each(dots, [&](int line, int j, float& x) {
        x = scoring(line).score(x, query(line), first + line_offset(j)).score;
      });
    }
    if (!masked && !unit_.negates) return;
    if (unit_.negates) for_each(dots, [](int, int, float& x) { x = -x; });
    LineBits<kLength> kept[kLines];
    if constexpr (kLinesInStep) {
      scoring(0).kept(query(0), first, kept);
    } else {
#pragma unroll
      for (int line = 0; line < kLines; ++line) kept[line] = scoring(line).template kept<kLength>(query(line), first);
    }
    for_each(dots, [&](int line, int j, float& x) { x = kept[line].has(j) ? x : -infinity(); });
  }

  /// Adds the values of the `first_key`-th key and on, which lie in a tile from its `first_row` on.
  __device__ __forceinline__ void absorb(Scores& scores, int first_key, u32 tile, int first_row) {
    weigh(scores);
    if constexpr (V.dropout) drop(scores, first_key + Scores::first_column());

    using Values = SharedOperand<C.has, C.v_tile(), Side::right, Lie::across>;
    const auto weights = rounded<C.weighed()>(scores);
    if constexpr (kFp8) {
      // FP8 tensor cores keep too few bits to sum more than a tile.
#pragma unroll
      for (int column = 0; column < C.width; column += 32) {
        SumTile<C.has, C.warp_rows, 32> part;
        multiply<C.warp_keys>(part, weights, Values(tile, first_row, column));
        for_each(part, [&](int line, int j, float x) { sums_.at(line, (column / 8) + (j / 2), j % 2) += x; });
      }
    } else {
      multiply<C.warp_keys>(sums_, weights, Values(tile, first_row));
    }
  }

  /// Leaves all in `ForwardConfig::handover_bytes` of shared memory, for a warp with the same rows to `take_over`.
  __device__ __forceinline__ void hand_over(u32 room) const {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const float2 state = softmax_[line].state();
      store_shared(place_in(room, line, kVectors), float4{state.x, state.y, 0, 0});
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        store_shared(place_in(room, line, i), float4{sums_.at(line, 2 * i, 0), sums_.at(line, 2 * i, 1),
                                                     sums_.at(line, (2 * i) + 1, 0), sums_.at(line, (2 * i) + 1, 1)});
      }
    }
  }

  __device__ __forceinline__ void take_over(u32 room) {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const float2 factors = softmax_[line].join(load_shared_float2(place_in(room, line, kVectors)), unit_.size);
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const float4 v = load_shared_float4(place_in(room, line, i));
        const float other[4]{v.x, v.y, v.z, v.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          float& sum = sums_.at(line, (2 * i) + (j / 2), j % 2);
          sum = fmaf(sum, factors.x, other[j] * factors.y);
        }
      }
    }
  }

  __device__ __forceinline__ void write() {
    if constexpr (kFp8) put_in_order(sums_);
    const float gain = descale<C.kv, C.weighed()>(p_.v_descale) * (V.dropout ? dropout_.gain() : 1);
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const bool exists = row(line) < job_.rows();
      const auto offset_in = [&](const Grid& grid) {
        return job_.offset_in(grid, row(line), C.partial() ? p_.splits : 1, job_.split);
      };
      RowResult result = softmax_[line].result(unit_.size);
      if (!C.partial() && p_.sinks.data != nullptr && !job_.stray) {
        result.add_sink(load_float(p_.sinks, p_.sinks.offset(0, job_.head_of(row(line)))));
      }
      u8* out = static_cast<u8*>(p_.out.data) + ((offset_in(p_.out) + job_.first_column) * kBytes<C.out>);
      sums_.template write<C.out>(line, out, exists ? job_.columns : 0, result.factor * gain);
      if (exists && Scores::place() == 0 && job_.first_column == 0) {
        if (p_.lse.data != nullptr) static_cast<float*>(p_.lse.data)[offset_in(p_.lse)] = result.lse;
        if (p_.max_scores.data != nullptr) {
          static_cast<float*>(p_.max_scores.data)[offset_in(p_.max_scores)] = result.max_score;
        }
      }
    }
  }

 private:
  static constexpr int kLines = Scores::kLines;
  static constexpr int kLength = C.warp_keys / 4;
  static constexpr int kVectors = C.width / 16;
  static constexpr bool kFp8 = C.multiplied == Type::e4m3;
  /// Each line is 8 queries after the last, of the same head.
  static constexpr bool kLinesInStep = C.fold == 1 && C.has.load_matrix;
  static_assert(kLines <= 4);

  static constexpr Variant for_chip(Variant variant) {
    variant.coarse = variant.coarse && C.has.load_matrix;
    return variant;
  }
  using RowScoring = Scoring<for_chip(V), ScoreMod, MaskMod, C.tiling()>;

  template <int Columns, class Visit>
  __device__ __forceinline__ static void for_each(SumTile<C.has, C.warp_rows, Columns>& tile, const Visit& visit) {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
#pragma unroll
      for (int j = 0; j < Columns / 4; ++j) visit(line, j, tile.at(line, j / 2, j % 2));
    }
  }

  __device__ __forceinline__ static u32 place_in(u32 room, int line, int vector) {
    return room + ((((line * (kVectors + 1)) + vector) * kWarp + lane_index()) * kVectorBytes);
  }

  [[nodiscard]] __device__ __forceinline__ int row(int line) const { return first_row_ + Scores::row(line); }
  [[nodiscard]] __device__ __forceinline__ int query(int line) const { return job_.query_of(row(line)); }

  /// A tensor that a pass decoded keeps its descale.
  template <Type Stored, Type Decoded = C.multiplied>
  [[nodiscard]] __device__ __forceinline__ float descale(const Grid& grid) const {
    constexpr float kUnit = Stored == Decoded ? 1.0F : kDecodedUnit<C.has, Decoded>;
    return kUnit * descale_of(grid, job_.tile.sequence.index, job_.kv_head);
  }

  [[nodiscard]] __device__ __forceinline__ RowScoring scoring_of(int line) const {
    return {p_, job_.tile.sequence, job_.head_of(row(line)), descale<C.q>(p_.q_descale) * descale<C.kv>(p_.k_descale)};
  }
  [[nodiscard]] __device__ __forceinline__ const RowScoring& scoring(int line) const {
    constexpr int kLinesApart = C.has.load_matrix ? 8 : 2;
    return scorings_[kLinesApart % C.fold == 0 ? 0 : line];
  }

  /// Turns scores into weights.
  __device__ __forceinline__ void weigh(Scores& scores) {
    // Maxima follow the scores only when some weight would pass 16, which soon becomes rare. E4M3 has no such room.
    const float slack = !kFp8 && p_.max_scores.data == nullptr ? 4 : 0;
    float lines[kLines][kLength];
    float tops[kLines];
    bool outgrown = false;
    for_each(scores, [&](int line, int j, float x) { lines[line][j] = x; });
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      tops[line] = softmax_[line].top_with(lines[line]);
      outgrown |= softmax_[line].excess(tops[line], unit_.size) > slack;
    }
    if (__any_sync(kAllLanes, outgrown) != 0) {
      float corrections[kLines];
#pragma unroll
      for (int line = 0; line < kLines; ++line) corrections[line] = softmax_[line].raise(tops[line], unit_.size);
      for_each(sums_, [&](int line, int, float& x) { x *= corrections[line]; });
    }
#pragma unroll
    for (int line = 0; line < kLines; ++line) softmax_[line].weigh(lines[line], unit_.size);
    for_each(scores, [&](int line, int j, float& x) { x = lines[line][j]; });
  }

  __device__ __forceinline__ void drop(Scores& weights, int first) const {
    LineBits<kLength> kept[kLines][2];
#pragma unroll
    for (int line = 0; line < kLines; line += kLinesInStep ? 2 : 1) {
      scoring(line).template undropped<kLength, kLinesInStep>(dropout_, query(line), first, kept[line]);
    }
    for_each(weights, [&](int line, int j, float& x) {
      x = (kLinesInStep ? kept[line & ~1][line % 2] : kept[line][0]).has(j) ? x : 0;
    });
  }

  const AttentionParams& p_;
  const Job& job_;
  int first_row_;
  RowScoring scorings_[4];  ///< Lines differ only if they are of different heads.
  PositiveUnit unit_;
  DropoutPattern dropout_;
  /// E4M3 weights are raised into that format's range.
  RunningSoftmax<V.modifies(), kFp8 ? 8 : 0, C.has.load_matrix ? 1 : 8> softmax_[kLines];
  SumTile<C.has, C.warp_rows, C.width> sums_;
};

}  // namespace warpfit::kernels
