#include "hardware/confinement.hpp"

#include <fmt/format.h>

#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"

namespace warpfit::hardware {
namespace {

CUgreenCtx green_context(int ordinal, int sms) {
  static auto& contexts = *new OncePerKey<std::pair<int, int>, CUgreenCtx>;
  return contexts.get({ordinal, sms}, [&] {
    const Driver& cuda = driver();
    const std::string what = fmt::format("setting {} SMs apart", sms);
    const CUdevice device = device_handle(ordinal);
    CUdevResource whole{};
    CUdevResource part{};
    unsigned parts = 1;
    check(cuda.cuDeviceGetDevResource(device, &whole, CU_DEV_RESOURCE_TYPE_SM), what);
    check(cuda.cuDevSmResourceSplitByCount(&part, &parts, &whole, nullptr, 0, sms), what);
    CUdevResourceDesc description = nullptr;
    check(cuda.cuDevResourceGenerateDesc(&description, parts == 1 ? &part : &whole, 1), what);
    CUgreenCtx context = nullptr;
    check(cuda.cuGreenCtxCreate(&context, description, device, CU_GREEN_CTX_DEFAULT_STREAM), what);
    return context;
  });
}

/// A limited stream, and the event that ties it to a caller's.
struct Lane {
  std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> stream;
  std::unique_ptr<CUevent_st, CUresult (*)(CUevent)> event;
};

/// Each of the caller's streams has its own, because a stream that joins a capture stays in it to the end.
const Lane& lane_for(int ordinal, int sms, Stream caller) {
  constexpr std::size_t kMostLanes = 256;
  thread_local std::map<std::tuple<int, int, Stream>, Lane> lanes;
  if (const auto found = lanes.find({ordinal, sms, caller}); found != lanes.end()) return found->second;
  const RelaxedCapture relaxed;
  const Driver& cuda = driver();
  if (lanes.size() >= kMostLanes) {
    std::erase_if(lanes, [&](const auto& entry) {
      CUstreamCaptureStatus status{};
      cuda.cuStreamIsCapturing(entry.second.stream.get(), &status);
      return status == CU_STREAM_CAPTURE_STATUS_NONE;
    });
  }
  Lane lane{{create_limited_stream(ordinal, sms), cuda.cuStreamDestroy}, {nullptr, cuda.cuEventDestroy}};
  CUevent event = nullptr;
  check(cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
  lane.event.reset(event);
  return lanes.emplace(std::tuple{ordinal, sms, caller}, std::move(lane)).first->second;
}

CUresult follow(Stream follower, Stream leader, CUevent event) {
  const CUresult result = driver().cuEventRecord(event, leader);
  return result == CUDA_SUCCESS ? driver().cuStreamWaitEvent(follower, event, 0) : result;
}

}  // namespace

std::optional<int> sm_limit_of(Stream stream) {
  const Driver& cuda = driver();
  if (!cuda.has_green_contexts) return std::nullopt;
  // With no context, asking about a default stream is an error, which compute-sanitizer would report.
  if (CUcontext current = nullptr; stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    if (cuda.cuCtxGetCurrent(&current) != CUDA_SUCCESS || current == nullptr) return std::nullopt;
  }
  CUgreenCtx context = nullptr;
  if (cuda.cuStreamGetGreenCtx(stream, &context) != CUDA_SUCCESS || context == nullptr) return std::nullopt;
  CUdevResource resource{};
  check(cuda.cuGreenCtxGetDevResource(context, &resource, CU_DEV_RESOURCE_TYPE_SM), "counting a stream's SMs");
  return static_cast<int>(resource.sm.smCount);
}

Stream create_limited_stream(int ordinal, int sms) {
  if (!driver().has_green_contexts) {
    throw_refusal({"this driver cannot hold work to some of the SMs", "update it to one for CUDA 12.5 or later"});
  }
  const ContextGuard context(ordinal);
  const RelaxedCapture relaxed;
  CUstream stream = nullptr;
  check(driver().cuGreenCtxStreamCreate(&stream, green_context(ordinal, sms), CU_STREAM_NON_BLOCKING, 0),
        "creating a stream on some of the SMs");
  return stream;
}

Confinement::Confinement(const Device& planned, int ordinal, Stream stream) : outer_(stream), inner_(stream) {
  if (!planned.rehearsed_on || planned.sms >= Device::at(ordinal).sms) return;
  if (!driver().has_green_contexts || sm_limit_of(stream)) return;
  const Lane& lane = lane_for(ordinal, planned.sms, stream);
  check(follow(lane.stream.get(), outer_, lane.event.get()), "handing work to the rehearsal's SMs");
  inner_ = lane.stream.get();
  event_ = lane.event.get();
}

// This fails only if the context or the capture is already broken, which the caller's next use of the stream reports.
Confinement::~Confinement() {
  if (event_ != nullptr) follow(outer_, inner_, event_);
}

}  // namespace warpfit::hardware
