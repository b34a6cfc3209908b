#pragma once

#include <cstdint>

#include "jit/kernel.hpp"
#include "kernels/built_in/copy_groups.hpp"
#include "kernels/built_in/pointwise.hpp"
#include "ops/matrix.hpp"
#include "warpfit/tensor.hpp"

// Steps of other operations that have one way to run on each kind of device, and so are not planned.
namespace warpfit::ops {

void run_pointwise(const kernels::ApplyParams& params, int device, Stream stream);
void run_pointwise(const kernels::DifferentiateParams& params, int device, Stream stream);
void run_pointwise(const kernels::CopyGroupsParams& params, int device, Stream stream);

/// Applies the scales, and rounds to the dtype of `to`.
void convert(const ScaledMatrix& from, const Matrix& to, int device, Stream stream);

/// These take checked tensors of fp16, bf16 or fp32.
void copy(const Tensor& from, const Tensor& to, Stream stream);
void fill_with_zeros(const Tensor& tensor, Stream stream);
/// The same for the rows of a grouped product's result that are in no group.
void clear_padding(const Tensor& out, const kernels::GroupParams& groups, Stream stream);
/// On the GPU whose context is current.
void clear_word(kernels::u32* word, int ordinal, Stream stream);
/// `input` has rank 2 and at least one row. The additions' order depends on its shape alone.
void sum_rows(const Tensor& input, const Tensor& sums, Stream stream);

/// The kernel behind `convert`.
[[nodiscard]] const jit::Kernel& convert_kernel(int ordinal);

/// Enough thread blocks for `threads` threads, or else to fill the GPU with threads that loop.
[[nodiscard]] jit::LaunchShape looping_grid(std::int64_t threads, int threads_per_block, int ordinal);

}  // namespace warpfit::ops
