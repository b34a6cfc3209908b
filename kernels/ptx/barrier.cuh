#pragma once

#include "kernels/ptx/shared.cuh"

namespace warpfit::kernels {

/// An mbarrier. A phase ends when all its arrivals, and all the bytes that they announced, have come.
struct Barrier {
  u32 address;

  __device__ __forceinline__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  /// Before its memory is used again.
  __device__ __forceinline__ void retire() const {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// For an address from `in_block`.
  __device__ __forceinline__ void arrive_remotely() const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  /// Arrives once this thread's `copy_word_async` calls have landed.
  __device__ __forceinline__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Returns when the phase of this parity has ended. On a new barrier, parity 1 counts as ended.
  __device__ __forceinline__ void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred ended;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra retry; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Follows `Barrier::init`, before the block or cluster synchronises.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace warpfit::kernels
