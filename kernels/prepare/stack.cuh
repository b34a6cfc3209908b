#pragma once

#include "kernels/gemm/groups.cuh"
#include "kernels/prepare/params.hpp"

namespace warpfit::kernels {

/// Calls `visit(matrix, rows, index)` for `per_row` indices for each of the `rows` that are valid. Whole thread blocks
/// call it, so the last indices may lie past those. The grid's x shares out a matrix, and its y the matrices.
template <bool Dependent, class Visit>
__device__ __forceinline__ void for_each_piece(const Stack& stack, u32 per_row, const Visit& visit) {
  wait_for_previous_kernel<Dependent>();
  let_next_kernel_start<Dependent>();
#pragma unroll 1
  for (int matrix = blockIdx.y; matrix < stack.groups.count; matrix += gridDim.y) {
    const bool counted = stack.groups.kind == Grouping::counts;
    const u32 rows = counted ? rows_of_span(stack.groups, matrix, stack.rows).count : stack.rows;
#pragma unroll 1
    for (u32 first = blockIdx.x * kPrepareThreads; first < rows * per_row; first += gridDim.x * kPrepareThreads) {
      visit(matrix, rows, first + threadIdx.x);
    }
  }
}

template <Type T>
__device__ __forceinline__ View matrix_in(View view, i64 matrix) {
  view.data = static_cast<u8*>(view.data) + (matrix * view.group_stride * kBytes<T>);
  return view;
}

}  // namespace warpfit::kernels
