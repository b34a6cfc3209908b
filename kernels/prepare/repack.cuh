#pragma once

#include "kernels/prepare/params.hpp"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// Gives a GEMM operands in whole, aligned vectors, padded with zeros. Each thread gathers 16 bytes.
template <bool Dependent>
class Repack {
 public:
  __device__ __forceinline__ static void run(const RepackParams& params) {
    const RepackJob& job = params.jobs[blockIdx.y];
    const u32 index = (blockIdx.x * kPrepareThreads) + threadIdx.x;
    // Neighbouring threads read neighbouring memory, whichever way the source runs.
    const bool across_lines = job.source.row_stride < job.source.column_stride;
    const u32 line = across_lines ? index % job.lines : index / job.vectors_per_line;
    const u32 vector = across_lines ? index / job.lines : index % job.vectors_per_line;
    wait_for_previous_kernel<Dependent>();
    let_next_kernel_start<Dependent>();
    if (line >= job.lines || vector >= job.vectors_per_line) return;
    static_cast<uint4*>(job.destination)[(static_cast<u64>(line) * job.pitch) + vector] =
        job.element_bytes == 2 ? gather<u16>(job, line, vector) : gather<u8>(job, line, vector);
  }

 private:
  template <class Element>
  __device__ __forceinline__ static uint4 gather(const RepackJob& job, u32 line, u32 vector) {
    constexpr int kPerWord = 4 / sizeof(Element);
    const int first = static_cast<int>(vector) * 4 * kPerWord;
    const Element* source = static_cast<const Element*>(job.source.data) + (line * job.source.row_stride);
    u32 words[4]{};
#pragma unroll
    for (int i = 0; i < 4 * kPerWord; ++i) {
      const u32 element = first + i < job.length ? source[(first + i) * job.source.column_stride] : 0;
      words[i / kPerWord] |= element << (8 * sizeof(Element) * (i % kPerWord));
    }
    return {words[0], words[1], words[2], words[3]};
  }
};

}  // namespace warpfit::kernels
