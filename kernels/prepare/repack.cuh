#pragma once

#include "kernels/prepare/stack.cuh"

namespace warpfit::kernels {

/// Gives a GEMM operands in whole, aligned vectors, padded with zeros. Each thread gathers 16 bytes.
template <bool Dependent>
class Repack {
 public:
  __device__ __forceinline__ static void run(const RepackParams& params) {
    const RepackJob& job = params.jobs[blockIdx.z];
    for_each_piece<Dependent>(job.lines, job.vectors_per_line, [&](int matrix, u32 lines, u32 index) {
      // Neighbouring threads read neighbouring memory, whichever way the source runs.
      const bool across_lines = job.source.row_stride < job.source.column_stride;
      const u32 line = across_lines ? index % lines : index / job.vectors_per_line;
      const u32 vector = across_lines ? index / lines : index % job.vectors_per_line;
      if (line >= lines || vector >= job.vectors_per_line) return;
      const i64 start = start_of(job.source, matrix, line);
      static_cast<uint4*>(job.destination.data)[start_of(job.destination, matrix, line) + vector] =
          job.element_bytes == 2 ? gather<u16>(job, start, vector) : gather<u8>(job, start, vector);
    });
  }

 private:
  __device__ __forceinline__ static i64 start_of(const View& view, int matrix, u32 line) {
    return (matrix * view.group_stride) + (line * view.row_stride);
  }

  template <class Element>
  __device__ __forceinline__ static uint4 gather(const RepackJob& job, i64 start, u32 vector) {
    constexpr int kPerWord = 4 / sizeof(Element);
    const int first = static_cast<int>(vector) * 4 * kPerWord;
    const Element* source = static_cast<const Element*>(job.source.data) + start;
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
