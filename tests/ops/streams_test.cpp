#include <gtest/gtest.h>

#include <future>
#include <vector>

#include "hardware/driver.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using hardware::check;
using hardware::driver;

std::shared_ptr<CUstream_st> new_stream(int device) {
  if (device == kHost) return nullptr;
  const hardware::ContextGuard context(device);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return {stream, driver().cuStreamDestroy};
}

class Threads : public FamilyTest {};

TEST_P(Threads, ShareTheFirstCallAndManyMore) {
  constexpr int kThreads = 8;
  constexpr int kCalls = 25;
  std::vector<LinearTensors> tensors;
  std::vector<std::shared_ptr<CUstream_st>> streams;
  for (int i = 0; i < kThreads; ++i) {
    tensors.emplace_back(LinearCase{{17 + i}, 56, 88, DType::fp16}, device());
    streams.push_back(new_stream(device()));
  }
  std::vector<std::future<void>> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.push_back(std::async(std::launch::async, [&, i, name = family()] {
      const Only only({name});
      for (int call = 0; call < kCalls; ++call) linear(tensors[i].args(), streams[i].get());
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  for (const LinearTensors& each : tensors) EXPECT_TRUE(is_right(each));
  ASSERT_EQ(report().size(), 1);
  EXPECT_EQ(calls_of("linear"), kThreads * kCalls);
  EXPECT_TRUE(family_ran());
}

INSTANTIATE_TEST_SUITE_P(Family, Threads, ::testing::Values("cpu", "simt", "cublaslt", "wgmma", "mma"), family_name);

class Gpu : public FamilyTest {};

TEST_P(Gpu, TheFirstCallCanBeCaptured) {
  // No other test has these sizes. The second case needs a workspace, from the default allocator.
  const LinearCase plain{.leading = {33}, .n = 120, .k = 152, .dtype = DType::fp16, .pre_activation = TensorCase{}};
  const LinearCase rounded{{133}, 120, 152, DType::fp16, {}, {ops::Scaling::block_128x128}, true};
  const hardware::ContextGuard context(device());
  const auto stream = new_stream(device());
  for (const LinearCase& spec : {plain, rounded}) {
    const LinearTensors tensors(spec, device());
    if (!takes(tensors)) continue;
    check(driver().cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
    EXPECT_NO_THROW(linear(tensors.args(), stream.get()));
    CUgraph graph = nullptr;
    check(driver().cuStreamEndCapture(stream.get(), &graph), "ending the capture");
    CUgraphExec executable = nullptr;
    check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating the graph");
    std::mt19937 random(4);
    for (int replay = 0; replay < 2; ++replay) {
      std::get<TestTensor>(tensors.x).fill_uniform(random, -1, 1);
      check(driver().cuGraphLaunch(executable, stream.get()), "launching the graph");
      EXPECT_TRUE(is_right(tensors));
    }
    driver().cuGraphExecDestroy(executable);
    driver().cuGraphDestroy(graph);
  }
  EXPECT_TRUE(family_ran());
}

/// Lends memory full of NaN.
class CountingAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, int device, Stream /*stream*/) override {
    lent.emplace_back(bytes, device).write(0, Bytes(bytes, kNanByte));
    return lent.back().data();
  }
  void release(void* /*memory*/, int /*device*/, Stream /*stream*/) noexcept override { ++released; }

  std::vector<Memory> lent;
  std::size_t released = 0;
};

TEST_P(Gpu, ScratchMemoryComesFromTheAllocatorAndGoesBack) {
  LinearTensors tensors(
      {.leading = {2, 68}, .n = 72, .k = 40, .dtype = DType::fp16, .gated = true, .pre_activation = TensorCase{}},
      device());
  CountingAllocator allocator;
  set_allocator(&allocator);
  EXPECT_NO_THROW(EXPECT_TRUE(tensors.backward_is_right({})));
  set_allocator(nullptr);
  EXPECT_FALSE(allocator.lent.empty());
  EXPECT_EQ(allocator.released, allocator.lent.size());
}

INSTANTIATE_TEST_SUITE_P(Family, Gpu, ::testing::Values("simt", "cublaslt", "wgmma", "mma"), family_name);

}  // namespace
}  // namespace warpfit::testing
