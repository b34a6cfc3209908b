#include "plan/timing.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"

namespace warpfit::planning {
namespace {

using hardware::check;
using hardware::driver;

/// Beside this, the gap before a graph and the events' resolution are about a hundredth.
constexpr double kShortestGraphUs = 300;
/// Calls that need longer to read three L2s of weights do not wait for memory, so they need not go through them all.
constexpr double kLongestGraphUs = 2000;

int calls_in_graph(int turns, double estimated_us) {
  const double call_us = std::max(estimated_us, 2.0);
  const double laps = std::ceil(kShortestGraphUs / (call_us * turns));
  return static_cast<int>(std::min(laps * turns, std::ceil(kLongestGraphUs / call_us)));
}

auto make_event() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
  return std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>(event, driver().cuEventDestroy);
}

CUgraphExec capture(Stream stream, const std::function<void()>& work) {
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "starting a graph capture");
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = driver().cuStreamEndCapture(stream, &graph);
  const std::unique_ptr<CUgraph_st, CUresult (*)(CUgraph)> owned(graph, driver().cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "ending a graph capture");
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiating a graph");
  return executable;
}

/// Threads that time on one GPU would slow each other's calls.
std::mutex& turn_on_current_gpu() {
  static auto& turns = *new hardware::OncePerKey<int, std::unique_ptr<std::mutex>>;
  return *turns.get(hardware::current_ordinal(), [] { return std::make_unique<std::mutex>(); });
}

}  // namespace

Replay::Replay(Stream stream, int turns, double estimated_us, const std::function<void(int turn)>& launch)
    : stream_(stream),
      calls_(calls_in_graph(turns, estimated_us)),
      is_short_(estimated_us < kLongestGraphUs),
      graph_(capture(stream,
                     [&] {
                       for (int call = 0; call < calls_; ++call) launch(call % turns);
                     }),
             driver().cuGraphExecDestroy),
      start_(make_event()),
      end_(make_event()) {}

double Replay::time_us() const {
  const std::scoped_lock turn(turn_on_current_gpu());
  const auto replay = [&] { check(driver().cuGraphLaunch(graph_.get(), stream_), "replaying a graph"); };
  // This one keeps the GPU busy while the host queues the one that is timed.
  if (is_short_) replay();
  check(driver().cuEventRecord(start_.get(), stream_), "recording an event");
  replay();
  check(driver().cuEventRecord(end_.get(), stream_), "recording an event");
  check(driver().cuEventSynchronize(end_.get()), "running a graph");
  float milliseconds = 0;
  check(driver().cuEventElapsedTime(&milliseconds, start_.get(), end_.get()), "reading the time");
  return 1e3 * milliseconds / calls_;
}

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2];
}

}  // namespace warpfit::planning
