#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <utility>

#include "hardware/driver.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::testing {

/// Captures `body` in a CUDA graph, and returns what replays it. On the host, that calls `body` again.
[[nodiscard]] inline std::function<void()> captured(int device, const std::function<void(Stream)>& body) {
  if (device == kHost) return [body] { body(nullptr); };
  using hardware::check, hardware::driver;
  const hardware::ContextGuard context(device);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  const std::shared_ptr<CUstream_st> owned_stream(stream, driver().cuStreamDestroy);
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
  EXPECT_NO_THROW(body(stream));
  CUgraph graph = nullptr;
  check(driver().cuStreamEndCapture(stream, &graph), "ending the capture");
  const std::shared_ptr<CUgraph_st> owned_graph(graph, driver().cuGraphDestroy);
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating the graph");
  return [device, owned_stream, owned_graph,
          owned = std::shared_ptr<CUgraphExec_st>(executable, driver().cuGraphExecDestroy)] {
    const hardware::ContextGuard replaying(device);
    check(driver().cuGraphLaunch(owned.get(), owned_stream.get()), "launching the graph");
  };
}

}  // namespace warpfit::testing
