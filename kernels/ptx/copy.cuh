#pragma once

#include "kernels/ptx/barrier.cuh"

// Asynchronous copies between global and shared memory.
namespace warpfit::kernels {

/// A box's first element: `inner` counts along the contiguous axis.
struct Corner {
  int inner;
  int outer;
};

/// How long L2 should keep what a copy reads.
struct CachePolicy {
  u64 bits;

  __device__ __forceinline__ static CachePolicy normal() {
    CachePolicy policy{};
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }

  __device__ __forceinline__ static CachePolicy read_once() {
    CachePolicy policy{};
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }
};

__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ void prefetch_box(const TensorMap& map, Corner corner, CachePolicy policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%0, {%1, %2}], %3;" ::"l"(&map),
               "r"(corner.inner), "r"(corner.outer), "l"(policy.bits));
}

__device__ __forceinline__ void prefetch_box(const TensorMap& map, const int (&corner)[4], CachePolicy policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global.L2::cache_hint [%0, {%1, %2, %3, %4}], %5;" ::"l"(&map),
               "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "l"(policy.bits));
}

/// Elements outside the tensor arrive as zeros, and count as bytes all the same.
__device__ __forceinline__ void load_box(u32 destination, const TensorMap& map, Corner corner, Barrier barrier,
                                         CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(destination),
      "l"(&map), "r"(corner.inner), "r"(corner.outer), "r"(barrier.address), "l"(policy.bits)
      : "memory");
}

/// The same for a tensor of four axes, the contiguous one first.
__device__ __forceinline__ void load_box(u32 destination, const TensorMap& map, const int (&corner)[4], Barrier barrier,
                                         CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(destination),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(barrier.address), "l"(policy.bits)
      : "memory");
}

/// The same for a tensor of five axes, the contiguous one first.
__device__ __forceinline__ void load_box(u32 destination, const TensorMap& map, const int (&corner)[5],
                                         Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(destination),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]), "r"(barrier.address)
      : "memory");
}

/// Adds atomically; addresses and size are multiples of 16 bytes. It counts as a `store_box` for
/// `wait_for_stored_boxes`.
__device__ __forceinline__ void add_floats_async(float* destination, u32 source, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;" ::"l"(destination),
      "r"(source), "r"(bytes)
      : "memory");
}

/// Writes the box, and signals the barrier, at the same place in each block of the mask.
__device__ __forceinline__ void multicast_box(u32 destination, const TensorMap& map, Corner corner, Barrier barrier,
                                              u16 blocks, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(destination),
      "l"(&map), "r"(corner.inner), "r"(corner.outer), "r"(barrier.address), "h"(blocks), "l"(policy.bits)
      : "memory");
}

__device__ __forceinline__ void multicast_box(u32 destination, const TensorMap& map, const int (&corner)[4],
                                              Barrier barrier, u16 blocks, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(destination),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(barrier.address), "h"(blocks),
      "l"(policy.bits)
      : "memory");
}

/// Elements outside the tensor are dropped.
__device__ __forceinline__ void store_box(const TensorMap& map, Corner corner, u32 source) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(corner.inner), "r"(corner.outer), "r"(source)
      : "memory");
}

__device__ __forceinline__ void store_box(const TensorMap& map, const int (&corner)[4], u32 source) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(source)
      : "memory");
}

/// Returns when all but this thread's last `Pending` calls of `store_box` have read their source.
template <int Pending>
__device__ __forceinline__ void wait_for_stored_boxes() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Copies shared memory to another block of the cluster, counting the bytes on that block's `barrier`.
__device__ __forceinline__ void copy_to_block(int rank, u32 destination, u32 source, int bytes, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   in_block(destination, rank)),
               "r"(source), "r"(bytes), "r"(in_block(barrier.address, rank))
               : "memory");
}

__device__ __forceinline__ void copy_word_async(u32 destination, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(destination), "l"(source) : "memory");
}

/// Writes 16 bytes: the source's first `bytes`, then zeros.
__device__ __forceinline__ void copy_vector_async(u32 destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes)
               : "memory");
}

/// Takes fewer instructions than a count of bytes does. It has no cache policy, since ptxas 13.0 turns such a copy to
/// an address with a uniform part into an illegal instruction.
__device__ __forceinline__ void copy_vector_or_zeros_async(u32 destination, const void* source, bool copies) {
  asm volatile("{ .reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(
                   destination),
               "l"(source), "r"(static_cast<int>(copies))
               : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all that this thread has committed, but the last `Pending` groups.
template <int Pending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ __forceinline__ void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace warpfit::kernels
