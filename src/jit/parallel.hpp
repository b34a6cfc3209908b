#pragma once

#include <cstddef>
#include <functional>

namespace warpfit::jit {

/// Runs `work(i)` for each i below `count`, on a thread for each core. `progress(done)` runs on the calling thread,
/// first with 0 and last with `count`. The first exception from either is thrown here, once the running work has ended.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                 const std::function<void(std::size_t)>& progress = {});

}  // namespace warpfit::jit
