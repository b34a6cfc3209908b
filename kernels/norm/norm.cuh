#pragma once

#include "kernels/built_in/crew.cuh"
#include "kernels/built_in/norm.hpp"
#include "kernels/built_in/vector_access.cuh"
#include "kernels/ptx/copy.cuh"

namespace warpfit::kernels {

struct NormConfig {
  Features features;
  bool backward;
  bool centered;
  int team_size;
  int pieces;  ///< Of a row, for each thread. Only the last may lie past its end.
  Type types[norm_slot::kCount];
};

/// A `StreamingTeam` that reads each row once, into registers.
template <NormConfig C>
struct HoldingTeam {
  using Access = VectorAccess<C.features>;
  using Values = Access::Values;
  using Piece = int;
  static constexpr int kWidth = Access::kWidth;

  struct Row {
    TypedView view;
    Access::Raw raw[C.pieces];
    __device__ __forceinline__ Values operator[](Piece piece) const { return Access::decode(view.type, raw[piece]); }
  };

  Crew crew;
  u32 columns;

  [[nodiscard]] __device__ __forceinline__ u32 column_of(Piece piece) const {
    return (crew.lane().index + (piece * C.team_size)) * kWidth;
  }
  [[nodiscard]] __device__ __forceinline__ u32 end_of(Piece piece) const {
    return piece + 1 < C.pieces ? ~0U : columns;
  }

  template <class Visit>
  __device__ __forceinline__ void each(const Visit& visit) const {
#pragma unroll
    for (Piece piece = 0; piece < C.pieces; ++piece) {
      if (column_of(piece) < end_of(piece)) visit(piece);
    }
  }
  [[nodiscard]] __device__ __forceinline__ static bool has(Piece /*piece*/, int /*i*/) { return true; }

  [[nodiscard]] __device__ __forceinline__ Row open(const TypedView& view) const {
    Row row{view};
#pragma unroll
    for (Piece piece = 0; piece < C.pieces; ++piece) {
      if (is_given(view)) row.raw[piece] = Access::fetch(view, column_of(piece), end_of(piece));
    }
    return row;
  }

  /// Brings a row that will be opened into L2.
  __device__ __forceinline__ void expect(const TypedView& view) const {
    if (is_given(view)) each([&](Piece piece) { prefetch_line(Access::address(view, column_of(piece))); });
  }

  template <class Make>
  __device__ __forceinline__ Row write(const TypedView& view, const Make& make) const {
    Row row{view};
    update(row, make);
    finish(row);
    return row;
  }

  [[nodiscard]] __device__ __forceinline__ static Row start_totals(const TypedView& view) { return {view}; }

  template <class Make>
  __device__ __forceinline__ static void update(Row& row, const Make& make) {
#pragma unroll
    for (Piece piece = 0; piece < C.pieces; ++piece) row.raw[piece] = Access::encode(row.view.type, make(piece));
  }

  __device__ __forceinline__ void finish(const Row& row) const {
#pragma unroll
    for (Piece piece = 0; piece < C.pieces; ++piece) {
      if (is_given(row.view)) Access::put(row.view, column_of(piece), end_of(piece), row.raw[piece]);
    }
  }
};

template <NormConfig C>
struct HeldNorm {
  __device__ __forceinline__ static void run(const NormParams& params) {
    const NormParams p = with_constants(params);
    HoldingTeam<C> team{Crew(C.team_size), p.columns};
    // When few rows are decoded, the weight alone comes from memory and not from the previous kernel.
    if (C.features.dependent_launch && blockIdx.x == 0) {
      team.expect(p.at[norm_slot::kWeight]);
      team.expect(p.at[norm_slot::kBias]);
    }
    Access::take_turn();
    if (team.crew.index() >= p.teams) return;
    // Products go from the first row to the last. Going the other way starts on what the previous one left in L2, and
    // ends on what the next one needs first.
    run_norm<C.backward>(p, team, C.backward ? team.crew.index() : p.teams - 1 - team.crew.index());
  }

 private:
  using Access = VectorAccess<C.features>;

  /// So that the compiler drops what this configuration does not need.
  template <int Slot = 0>
  __device__ __forceinline__ static NormParams with_constants(NormParams p) {
    if constexpr (Slot == norm_slot::kCount) {
      p.centered = C.centered;
      return p;
    } else {
      constexpr Type kType = C.types[Slot];
      p.at[Slot].type = kType;
      return with_constants<Slot + 1>(p);
    }
  }
};

}  // namespace warpfit::kernels
