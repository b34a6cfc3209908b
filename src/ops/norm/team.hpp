#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "jit/kernel.hpp"
#include "kernels/built_in/norm_params.hpp"
#include "ops/tensor.hpp"

// The host's side of `kernels::Crew`, the threads that share a row.
namespace warpfit::ops {

/// Two pieces a thread keep enough loads in flight; three are worth it where they spare a barrier.
[[nodiscard]] inline int team_size_for(std::int64_t pieces) {
  using kernels::kWarp;
  const std::int64_t threads = std::min<std::int64_t>(divide_up(pieces, 2), kernels::kLargestNormTeam);
  if (pieces > std::int64_t{3} * kWarp) return static_cast<int>(round_up(threads, kWarp));
  return std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads))), kWarp);
}

[[nodiscard]] inline jit::LaunchShape launch_of_teams(std::int64_t teams, int team_size) {
  const int threads = kernels::norm_threads(team_size);
  return {.grid = {static_cast<unsigned>(divide_up(teams, threads / team_size)), 1, 1}, .threads = threads};
}

/// The CPU's crew.
struct Alone {
  using Sum = double;  ///< One thread adds up a whole row.
  static double add(double value) { return value; }
  static float largest(float value) { return value; }
};

}  // namespace warpfit::ops
