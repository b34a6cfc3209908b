#pragma once

#include "plan/ranking.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::planning {

/// Whether the calling thread is inside a `Tuning`, and plans are not frozen.
[[nodiscard]] bool is_tuning();

/// Whether a call on this stream can wait for a tuning: it is not being captured.
[[nodiscard]] bool may_wait(int ordinal, Stream stream);

/// Waits for the stream's earlier work, which would disturb the times, then tunes the request and stores the results.
/// A failure is logged. `is_tuning()` must hold.
void tune_before_call(const Request& request, int ordinal, Stream stream);

}  // namespace warpfit::planning
