#include "ops/sample/memory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "hardware/driver.hpp"
#include "warpfit/error.hpp"
#include "warpfit/workspace.hpp"

namespace warpfit::ops {
namespace {

using hardware::check;
using hardware::driver;

constexpr std::align_val_t kAlignment{kWorkspaceAlignment};

CUdeviceptr address_of(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

/// While it lives, driver calls go to this GPU, and leave other streams' captures alone.
struct OnGpu {
  explicit OnGpu(int ordinal) : context(ordinal) {}
  hardware::ContextGuard context;
  hardware::RelaxedCapture relaxed;
};

}  // namespace

SampleMemory::~SampleMemory() {
  if (ordinal_ == kHost) {
    for (void* block : blocks_) ::operator delete(block, kAlignment);
    return;
  }
  try {
    const OnGpu gpu(ordinal_);
    for (void* block : blocks_) driver().cuMemFreeAsync(address_of(block), stream_);
    // Only now does the pool hand the memory back, for other allocators to use.
    driver().cuStreamSynchronize(stream_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the context is lost, and the next call reports that.
  }
}

std::span<std::byte> SampleMemory::allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  if (bytes > kMostSampleBytes - held_bytes_) {
    throw Error(ErrorKind::runtime,
                fmt::format("its made-up tensors would take more than {} GiB", kMostSampleBytes >> 30));
  }
  void* block = nullptr;
  if (ordinal_ == kHost) {
    block = ::operator new(bytes, kAlignment);
  } else {
    const OnGpu gpu(ordinal_);
    CUdeviceptr address = 0;
    check(driver().cuMemAllocAsync(&address, bytes, stream_), "allocating made-up tensors");
    block = reinterpret_cast<void*>(address);
  }
  held_bytes_ += bytes;
  return {static_cast<std::byte*>(blocks_.emplace_back(block)), bytes};
}

int SampleMemory::copies_that_overflow_l2(std::size_t bytes) const {
  constexpr std::size_t kMostCopies = 512;
  if (ordinal_ == kHost) return 1;
  int l2_bytes = 0;
  check(driver().cuDeviceGetAttribute(&l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, hardware::device_handle(ordinal_)),
        "asking the size of L2");
  const std::size_t copies = 3 * static_cast<std::size_t>(l2_bytes) / std::max<std::size_t>(bytes, 1) + 1;
  return static_cast<int>(std::min(copies, kMostCopies));
}

void SampleMemory::fill(std::span<std::byte> block, std::span<const std::byte> pattern) const {
  const std::size_t first = std::min(block.size(), pattern.size());
  if (ordinal_ == kHost) {
    for (std::size_t done = 0; done < block.size(); done += first) {
      std::memcpy(&block[done], pattern.data(), std::min(first, block.size() - done));
    }
    return;
  }
  const OnGpu gpu(ordinal_);
  constexpr std::string_view kWhat = "filling a made-up tensor";
  // A copy from pageable memory has read its source by the time it returns.
  check(driver().cuMemcpyHtoDAsync(address_of(block.data()), pattern.data(), first, stream_), kWhat);
  for (std::size_t done = first; done < block.size(); done *= 2) {
    check(driver().cuMemcpyDtoDAsync(address_of(&block[done]), address_of(block.data()),
                                     std::min(done, block.size() - done), stream_),
          kWhat);
  }
}

void SampleMemory::fill_with_nan(std::span<std::byte> block) const {
  constexpr unsigned char kAllOnes = 0xff;
  if (block.empty()) return;
  if (ordinal_ == kHost) {
    std::memset(block.data(), kAllOnes, block.size());
    return;
  }
  const OnGpu gpu(ordinal_);
  check(driver().cuMemsetD8Async(address_of(block.data()), kAllOnes, block.size(), stream_),
        "clearing a made-up tensor");
}

void SampleMemory::read(const void* source, std::span<std::byte> destination) const {
  if (ordinal_ == kHost) {
    std::memcpy(destination.data(), source, destination.size());
    return;
  }
  const OnGpu gpu(ordinal_);
  check(driver().cuMemcpyDtoHAsync(destination.data(), address_of(source), destination.size(), stream_),
        "reading a result");
  wait();
}

void SampleMemory::wait() const {
  if (ordinal_ == kHost) return;
  const OnGpu gpu(ordinal_);
  check(driver().cuStreamSynchronize(stream_), "running a kernel on made-up tensors");
}

}  // namespace warpfit::ops
