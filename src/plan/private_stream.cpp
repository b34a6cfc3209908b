#include "plan/private_stream.hpp"

#include "hardware/confinement.hpp"

namespace warpfit::planning {

using hardware::driver;

PrivateStream::PrivateStream(int ordinal, std::optional<int> sms) {
  if (ordinal == kHost) return;
  context_.emplace(ordinal);
  relaxed_.emplace();
  CUstream stream = nullptr;
  if (sms && *sms < Device::at(ordinal).sms && driver().has_green_contexts) {
    stream = hardware::create_limited_stream(ordinal, *sms);
  } else {
    hardware::check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  }
  stream_ = {stream, driver().cuStreamDestroy};
}

CUresult PrivateStream::finish() const { return stream_ ? driver().cuStreamSynchronize(get()) : CUDA_SUCCESS; }

}  // namespace warpfit::planning
