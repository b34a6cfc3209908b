#pragma once

#include "kernels/built_in/quad.hpp"

// Takes tokens to their experts and back. A pair is one token's choice of one expert. A pair's row among the sorted
// ones is the number of pairs that come before it, so sorting is counting: it needs no atomics and no cleared memory.
namespace warpfit::kernels {

inline constexpr int kRoutingThreads = 256;

/// Where a pair went.
struct alignas(8) Slot {
  int row;  ///< Negative if its id names no expert.
  float weight;
};

struct RouteParams {
  View ids;
  bool wide_ids;
  TypedView weights;
  int choices;  ///< For each token.
  int pairs;
  int experts;
  int chunk_pairs;
  int chunks;
  /// `[experts][chunks]`: a chunk's pairs whose id is that or lower. Only with more than one chunk.
  int* tallies;
  int* offsets;
  Slot* slots;
  View x;  ///< In bytes, like `sorted`.
  View sorted;
  int columns;
  int element_bytes;
  View x_scales;  ///< FP32, if x is quantised.
  View sorted_scales;
  int scale_columns;
};

struct CombineParams {
  TypedView sorted;
  const Slot* slots;
  int choices;
  TypedView out;
  i64 tokens;
  i64 columns;
};

/// The reverse of `combine`, for training: each pair's row gets its token times its weight. No row is negative.
struct SpreadParams {
  TypedView x;
  const Slot* slots;
  int choices;
  TypedView out;
  TypedView rows;  ///< If it is present, `dots` gets each pair's token times its row of this.
  float* dots;
  i64 pairs;
  i64 columns;
};

#ifdef __CUDACC__
inline constexpr int kTeamLanes = kWarp;
template <class Number>
WARPFIT_PORTABLE Number sum_over_team(Number value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffffU, value, distance);
  return value;
}
#else
inline constexpr int kTeamLanes = 1;
template <class Number>
Number sum_over_team(Number value) {
  return value;
}
#endif

/// A warp, or the CPU's one thread.
class Router {
 public:
  WARPFIT_PORTABLE Router(const RouteParams& params, Lane lane)
      : p_(params),
        lane_(static_cast<int>(lane.index % kTeamLanes)),
        team_(static_cast<int>(lane.index / kTeamLanes)),
        teams_(static_cast<int>(lane.count / kTeamLanes)) {}

  WARPFIT_PORTABLE void tally() const {
    for (int job = team_; job < p_.experts * p_.chunks; job += teams_) {
      const int count = sum_over_team(before_in_chunk(job % p_.chunks, job / p_.chunks, p_.pairs));
      if (lane_ == 0) p_.tallies[job] = count;
    }
  }

  /// An expert's rows end where a pair of it would go that came after all the others.
  WARPFIT_PORTABLE void gather() const {
    for (int job = team_; job < p_.pairs + p_.experts; job += teams_) {
      if (job < p_.pairs) {
        place(job);
      } else if (const int end = row_of(job - p_.pairs, p_.pairs); lane_ == 0) {
        p_.offsets[job - p_.pairs] = end;
      }
    }
  }

 private:
  struct alignas(kVectorBytes) Vector {
    u32 word[4];
  };

  /// Any that names no expert comes after all that do.
  [[nodiscard]] WARPFIT_PORTABLE int id_of(int pair) const {
    const i64 offset = p_.ids.row_stride == p_.choices * p_.ids.column_stride
                           ? pair * p_.ids.column_stride
                           : (pair / p_.choices * p_.ids.row_stride) + (pair % p_.choices * p_.ids.column_stride);
    const i64 id =
        p_.wide_ids ? static_cast<const i64*>(p_.ids.data)[offset] : static_cast<const int*>(p_.ids.data)[offset];
    return id < 0 || id >= p_.experts ? p_.experts : static_cast<int>(id);
  }

  /// This lane's share of them.
  [[nodiscard]] WARPFIT_PORTABLE int before_in_chunk(int chunk, int id, int pair) const {
    const int first = chunk * p_.chunk_pairs;
    const auto end = static_cast<int>(smaller(first + p_.chunk_pairs, p_.pairs));
    int count = 0;
    for (int other = first + lane_; other < end; other += kTeamLanes)
      count += id_of(other) < id + (other < pair ? 1 : 0) ? 1 : 0;
    return count;
  }

  [[nodiscard]] WARPFIT_PORTABLE int row_of(int id, int pair) const {
    const auto own = static_cast<int>(smaller(pair / p_.chunk_pairs, p_.chunks - 1));
    int count = before_in_chunk(own, id, pair);
    for (int chunk = lane_; chunk < p_.chunks; chunk += kTeamLanes) {
      const int highest = chunk < own ? id : id - 1;
      if (chunk != own && highest >= 0) count += p_.tallies[(highest * p_.chunks) + chunk];
    }
    return sum_over_team(count);
  }

  WARPFIT_PORTABLE void place(int pair) const {
    const int id = id_of(pair);
    const int token = pair / p_.choices;
    const float weight = load(p_.weights, {token, pair % p_.choices, 1}).at[0];
    const int row = id < p_.experts ? row_of(id, pair) : -1;
    if (lane_ == 0) p_.slots[pair] = {row, weight};
    if (row < 0) return;
    copy_row(static_cast<const char*>(p_.x.data) + (token * p_.x.row_stride),
             static_cast<char*>(p_.sorted.data) + (row * p_.sorted.row_stride));
    const auto scale_at = [](const View& scales, i64 line, i64 column) {
      return static_cast<float*>(scales.data) + (line * scales.row_stride) + (column * scales.column_stride);
    };
    for (int column = lane_; column < p_.scale_columns; column += kTeamLanes) {
      *scale_at(p_.sorted_scales, row, column) = *scale_at(p_.x_scales, token, column);
    }
  }

  WARPFIT_PORTABLE void copy_row(const char* from, char* to) const {
    constexpr int kInFlight = 4;
    constexpr i64 kStep = i64{kTeamLanes} * kVectorBytes;
    const i64 bytes = i64{p_.columns} * p_.element_bytes;
    const bool aligned = p_.x.column_stride == p_.element_bytes && reinterpret_cast<u64>(from) % kVectorBytes == 0;
    const i64 whole = aligned ? bytes - (bytes % kVectorBytes) : 0;
    for (i64 first = i64{lane_} * kVectorBytes; first < whole; first += kInFlight * kStep) {
      Vector vectors[kInFlight];
      for (int i = 0; i < kInFlight; ++i)
        vectors[i] = read<Vector>(from + smaller(first + (i * kStep), whole - kVectorBytes));
      for (int i = 0; i < kInFlight; ++i) {
        if (first + (i * kStep) < whole) write(to + first + (i * kStep), vectors[i]);
      }
    }
    for (i64 column = (whole / p_.element_bytes) + lane_; column < p_.columns; column += kTeamLanes) {
      for (int byte = 0; byte < p_.element_bytes; ++byte) {
        to[(column * p_.element_bytes) + byte] = from[(column * p_.x.column_stride) + byte];
      }
    }
  }

  const RouteParams& p_;
  int lane_;
  int team_;
  int teams_;
};

/// The sorted rows are padded to whole quads, and aligned.
template <Type T>
WARPFIT_PORTABLE void combine_as(const CombineParams& p, Lane lane) {
  constexpr int kInFlight = 8;
  for_each_quad({0, 0, p.tokens, p.columns}, lane, [&](const Place& place) {
    Quad sums{};
    for (int first = 0; first < p.choices; first += kInFlight) {
      Slot slots[kInFlight];
      RawQuad raw[kInFlight];
      for (int i = 0; i < kInFlight; ++i) {
        slots[i] = first + i < p.choices ? p.slots[(place.row * p.choices) + first + i] : Slot{-1, 0};
      }
      for (int i = 0; i < kInFlight; ++i) {
        const i64 offset = (slots[i].row * p.sorted.row_stride) + place.column;
        raw[i] = slots[i].row < 0 ? RawQuad{}
                                  : fetch_packed<kBytes<T>>(static_cast<char*>(p.sorted.data) + (offset * kBytes<T>));
      }
      for (int i = 0; i < kInFlight; ++i) {
        const Quad values = decode(T, raw[i]);
        for (int j = 0; j < kQuad; ++j) sums.at[j] += (slots[i].row < 0 ? 0 : slots[i].weight) * values.at[j];
      }
    }
    store_floats(p.out, place, sums);
  });
}

WARPFIT_PORTABLE void combine(const CombineParams& p, Lane lane) {
  if (p.sorted.type == Type::fp32) combine_as<Type::fp32>(p, lane);
  if (p.sorted.type == Type::fp16) combine_as<Type::fp16>(p, lane);
  if (p.sorted.type == Type::bf16) combine_as<Type::bf16>(p, lane);
}

/// A warp, or the CPU's one thread, takes a pair at a time.
WARPFIT_PORTABLE void spread(const SpreadParams& p, Lane lane) {
  const Lane in_team{lane.index % kTeamLanes, kTeamLanes};
  for (i64 pair = lane.index / kTeamLanes; pair < p.pairs; pair += lane.count / kTeamLanes) {
    const Slot slot = p.slots[pair];
    const TypedView token = row_of(p.x, pair / p.choices);
    const TypedView other = row_of(p.rows, slot.row);
    const TypedView out = row_of(p.out, slot.row);
    float dot = 0;
    for_each_quad({0, 0, 1, p.columns}, in_team, [&](const Place& place) {
      const RawQuad raw = fetch(token, place);
      const Quad factors = other.data == nullptr ? Quad{} : load(other, place);
      const Quad values = decode(token.type, raw);
      for (int i = 0; i < kQuad; ++i) dot += values.at[i] * factors.at[i];
      store_floats(out, place, times(values, slot.weight));
    });
    dot = sum_over_team(dot);
    if (p.dots != nullptr && in_team.index == 0) p.dots[pair] = dot;
  }
}

}  // namespace warpfit::kernels
