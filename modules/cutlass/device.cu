#include "kernels/built_in/staged_spans.cuh"
#include "table.hpp"

namespace warpfit::ops::cutlass_module {
namespace {

template <class Element>
__device__ void point(Element*& pointer, void* address) {
  pointer = static_cast<Element*>(address);
}

/// CUTLASS's strides count values.
template <class Stride>
__device__ void set_row_stride(Stride& stride, kernels::i64 values) {
  stride = {};
  cute::get<0>(stride) = values;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kTableThreads) warpfit_cutlass_table(const TableParams params) {
  kernels::wait_for_previous_kernel();
  kernels::let_next_kernel_start();
  const kernels::StagedProduct& p = params.product;
  const Table table(p, params.workspace);
  const int i = static_cast<int>((blockIdx.x * kTableThreads) + threadIdx.x);
  if (i >= table.count) return;

  const int span = i / p.parts;
  const int part = i % p.parts;
  const kernels::GroupRows rows = kernels::span_at(p, span);
  const auto start = [&](const kernels::View& values, int row) {
    return static_cast<kernels::u8*>(values.data) + (rows.group * values.group_stride) + (row * values.row_stride) +
           (part * kernels::row_bytes_of(p));
  };
  const Mainloop::Arguments& to = table.operands;
  table.sizes[i] = {rows.count, p.columns, p.depth};
  point(to.ptr_A[i], start(p.x.values, rows.first));
  point(to.ptr_B[i], start(p.weight.values, 0));
  set_row_stride(to.dA[i], p.x.values.row_stride * kValuesPerByte);
  set_row_stride(to.dB[i], p.weight.values.row_stride * kValuesPerByte);

  point(to.ptr_SFA[i], kernels::x_scales_of(p, part, span, rows.first));
  point(to.ptr_SFB[i], kernels::weight_scales_of(p, part, rows.group));
  const auto sizes = cute::make_shape(rows.count, p.columns, p.depth, 1);
  to.layout_SFA[i] = Format::Scales::tile_atom_to_shape_SFA(sizes);
  to.layout_SFB[i] = Format::Scales::tile_atom_to_shape_SFB(sizes);

  table.outs[i] = static_cast<Out*>(p.out.data) + (part * p.out_part_stride) + (rows.group * p.out.group_stride) +
                  (rows.first * p.out.row_stride);
  set_row_stride(table.out_strides[i], p.out.row_stride);
  table.factors[i] = p.factors + (2 * rows.group);
}

extern "C" __global__ void __launch_bounds__(Kernel::MaxThreadsPerBlock, Kernel::MinBlocksPerMultiprocessor)
    warpfit_cutlass_gemm(const __grid_constant__ Kernel::Params params) {
  extern __shared__ __align__(1024) char shared[];
  // CUTLASS reads the table before its own wait, and has none on some targets.
  kernels::wait_for_previous_kernel();
  Kernel{}(params, shared);
}

}  // namespace warpfit::ops::cutlass_module
