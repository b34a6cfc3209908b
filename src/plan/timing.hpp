#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <vector>

#include "warpfit/tensor.hpp"

namespace warpfit::planning {

/// A CUDA graph of calls, which shows their time without the host's. The GPU's context must be current.
class Replay {
 public:
  /// `launch(turn)` puts one call on `stream`, which no one else uses. The graph goes through all `turns` unless the
  /// estimate says that this would take too long to be worth it.
  Replay(Stream stream, int turns, double estimated_us, const std::function<void(int turn)>& launch);

  /// Runs the graph and waits for it. The microseconds of one call.
  [[nodiscard]] double time_us() const;

 private:
  template <class Object>
  using Owned = std::unique_ptr<Object, CUresult (*)(Object*)>;

  Stream stream_;
  int calls_;
  bool is_short_;
  Owned<CUgraphExec_st> graph_;
  Owned<CUevent_st> start_;
  Owned<CUevent_st> end_;
};

[[nodiscard]] double median_of(std::vector<double> times);

}  // namespace warpfit::planning
