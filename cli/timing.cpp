#include "cli/timing.hpp"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "cli/operands.hpp"
#include "hardware/driver.hpp"
#include "plan/scratch.hpp"

namespace warpfit::cli {
namespace {

using hardware::check;
using hardware::driver;

/// Slow calls get fewer samples.
template <class Sample>
double median_us(const Sample& sample_us) {
  constexpr std::size_t kMostSamples = 15;
  constexpr double kBudgetUs = 2e5;
  std::vector<double> samples;
  for (double spent = 0; samples.size() < kMostSamples && spent < kBudgetUs;)
    spent += samples.emplace_back(sample_us());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

template <class Object>
using Owned = std::unique_ptr<Object, CUresult (*)(Object*)>;

Owned<CUstream_st> make_stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return {stream, driver().cuStreamDestroy};
}

Owned<CUevent_st> make_event() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
  return {event, driver().cuEventDestroy};
}

template <class Work>
Owned<CUgraphExec_st> capture(CUstream stream, const Work& work) {
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "starting a graph capture");
  work();
  CUgraph graph = nullptr;
  check(driver().cuStreamEndCapture(stream, &graph), "ending a graph capture");
  const Owned<CUgraph_st> owned_graph(graph, driver().cuGraphDestroy);
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating a graph");
  return {executable, driver().cuGraphExecDestroy};
}

/// Owns the GPU's copies of host tensors.
class GpuMemory {
 public:
  explicit GpuMemory(int ordinal) : ordinal_(ordinal) {}

  void* allocate(std::size_t bytes) {
    if (bytes == 0) return nullptr;
    CUdeviceptr address = 0;
    check(driver().cuMemAlloc(&address, bytes), "allocating GPU memory");
    const auto release = [](void* memory) { return driver().cuMemFree(reinterpret_cast<CUdeviceptr>(memory)); };
    return blocks_.emplace_back(reinterpret_cast<void*>(address), release).get();
  }

  /// Points a host tensor at a new copy.
  void upload(Tensor& tensor) {
    void* copy = allocate(bytes_of(tensor));
    check(driver().cuMemcpyHtoD(reinterpret_cast<CUdeviceptr>(copy), tensor.data, bytes_of(tensor)),
          "copying a tensor");
    tensor.data = copy;
    tensor.device = ordinal_;
  }

 private:
  int ordinal_;
  std::vector<Owned<void>> blocks_;
};

std::size_t copies_that_overflow_l2(Operand weight, int ordinal) {
  constexpr std::size_t kMostCopies = 512;
  CUdevice device = 0;
  int l2_bytes = 0;
  check(driver().cuDeviceGet(&device, ordinal), "finding the GPU");
  check(driver().cuDeviceGetAttribute(&l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device), "asking the size of L2");
  const std::size_t weight_bytes = bytes_of(*tensors_of(weight).front());
  return std::min(3 * static_cast<std::size_t>(l2_bytes) / weight_bytes + 1, kMostCopies);
}

}  // namespace

double time_on_cpu(const LinearPlan& plan, const LinearArgs& args) {
  const planning::Scratch workspace(plan.workspace_bytes(), kHost, nullptr);
  plan.run(args, workspace.data());
  return median_us([&] {
    const auto start = std::chrono::steady_clock::now();
    plan.run(args, workspace.data());
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  });
}

double time_on_gpu(const LinearPlan& plan, const LinearArgs& args, int ordinal) {
  const hardware::ContextGuard context(ordinal);
  GpuMemory memory(ordinal);
  LinearArgs on_gpu = args;
  for (Tensor* tensor : tensors_of(on_gpu)) memory.upload(*tensor);
  std::vector<LinearArgs> calls(copies_that_overflow_l2(args.weight, ordinal), on_gpu);
  for (std::size_t copy = 1; copy < calls.size(); ++copy) {
    calls[copy].weight = args.weight;
    for (Tensor* tensor : tensors_of(calls[copy].weight)) memory.upload(*tensor);
  }
  void* workspace = memory.allocate(plan.workspace_bytes());
  check(driver().cuCtxSynchronize(), "copying the tensors");

  const auto stream = make_stream();
  plan.run(on_gpu, workspace, stream.get());
  check(driver().cuStreamSynchronize(stream.get()), "running the kernel");

  constexpr std::size_t kFewestLaunches = 4;
  const std::size_t launches = std::max(calls.size(), kFewestLaunches);
  const auto graph = capture(stream.get(), [&] {
    for (std::size_t call = 0; call < launches; ++call) plan.run(calls[call % calls.size()], workspace, stream.get());
  });
  const auto start = make_event();
  const auto end = make_event();
  const double replay_us = median_us([&] {
    // The first replay keeps the GPU busy while the host queues the one that is timed.
    for (CUevent event : {start.get(), end.get()}) {
      check(driver().cuGraphLaunch(graph.get(), stream.get()), "replaying a graph");
      check(driver().cuEventRecord(event, stream.get()), "recording an event");
    }
    check(driver().cuEventSynchronize(end.get()), "running the graph");
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "reading the time");
    return 1e3 * milliseconds;
  });

  check(driver().cuMemcpyDtoH(args.out.data, reinterpret_cast<CUdeviceptr>(on_gpu.out.data), bytes_of(args.out)),
        "copying the result");
  return replay_us / static_cast<double>(launches);
}

}  // namespace warpfit::cli
