#pragma once

#include "kernels/built_in/quad.hpp"

namespace warpfit::kernels {

/// The matrices of a norm in either direction. A backward pass has x's gradient as `kOut`.
namespace norm_slot {
inline constexpr int kX = 0;
inline constexpr int kWeight = 1;
inline constexpr int kBias = 2;
inline constexpr int kResidual = 3;
inline constexpr int kGradOut = 4;
inline constexpr int kGradSum = 5;
inline constexpr int kOut = 6;  ///< From here on they are written.
inline constexpr int kSum = 7;
inline constexpr int kWeightTotals = 8;  ///< These two have a row for each team: its rows' share of that gradient.
inline constexpr int kBiasTotals = 9;
inline constexpr int kCount = 10;
}  // namespace norm_slot

/// The type of a matrix that is not there. Unlike a null pointer, a compiled kernel can have it as a constant.
inline constexpr Type kAbsent = Type::e2m1x2;
constexpr bool is_given(const TypedView& view) { return view.type != kAbsent; }

inline constexpr int kLargestNormTeam = 512;

/// A team of threads takes a row at a time. Teams up to a warp share a thread block, and a larger one has its own.
constexpr int norm_threads(int team_size) { return team_size > kWarp ? team_size : 4 * kWarp; }

struct NormParams {
  TypedView at[norm_slot::kCount];
  u32 rows;
  u32 columns;
  u32 teams;  ///< Team t takes rows t, t + teams and so on. A forward pass has one for each row.
  int team_size;
  float eps;
  float weight_offset;
  bool centered;
};

}  // namespace warpfit::kernels
