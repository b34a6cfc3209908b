#include "plan/scratch.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <new>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {
namespace {

using hardware::check;
using hardware::driver;

class HostAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, int /*device*/, Stream /*stream*/) override {
    return ::operator new(bytes, kAlignment, std::nothrow);
  }
  void release(void* memory, int /*device*/, Stream /*stream*/) noexcept override {
    ::operator delete(memory, kAlignment);
  }

 private:
  static constexpr std::align_val_t kAlignment{kWorkspaceAlignment};
};

/// A pool of our own, because the default one gives its memory back at each synchronisation and is not ours to change.
CUmemoryPool make_pool(int device) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  CUmemoryPool pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "creating a pool for workspaces (see set_allocator)");
  cuuint64_t kept_bytes = std::numeric_limits<cuuint64_t>::max();
  check(driver().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes), "setting up the pool");
  return pool;
}

/// The guards let a stream allocate while another is being captured; on a captured stream the calls become graph nodes.
class PoolAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, int device, Stream stream) override {
    const hardware::ContextGuard context(device);
    const hardware::RelaxedCapture relaxed;
    CUmemoryPool pool = pools_.get(device, [&] { return make_pool(device); });
    CUdeviceptr memory = 0;
    check(driver().cuMemAllocFromPoolAsync(&memory, bytes, pool, stream), "allocating a workspace");
    return reinterpret_cast<void*>(memory);
  }

  void release(void* memory, int device, Stream stream) noexcept override {
    try {
      const hardware::ContextGuard context(device);
      const hardware::RelaxedCapture relaxed;
      driver().cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(memory), stream);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the context is lost, and the next call reports that.
    }
  }

 private:
  hardware::OncePerKey<int, CUmemoryPool> pools_;
};

std::atomic<Allocator*> chosen_allocator = nullptr;

Allocator* allocator_for(int device) {
  // Never destroyed: other threads may still call at exit.
  static auto* const host = new HostAllocator;
  static auto* const pool = new PoolAllocator;
  if (device == kHost) return host;
  Allocator* chosen = chosen_allocator.load();
  return chosen ? chosen : pool;
}

}  // namespace

Scratch::Scratch(std::size_t bytes, int device, Stream stream) : device_(device), stream_(stream) {
  if (bytes == 0) return;
  allocator_ = allocator_for(device);
  data_ = allocator_->allocate(bytes, device, stream);
  if (!data_) throw Error(ErrorKind::runtime, fmt::format("out of memory for a workspace of {} bytes", bytes));
}

Scratch::~Scratch() {
  if (data_) allocator_->release(data_, device_, stream_);
}

}  // namespace warpfit::planning

void warpfit::set_allocator(Allocator* allocator) { planning::chosen_allocator = allocator; }
