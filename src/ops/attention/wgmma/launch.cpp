#include "ops/attention/wgmma/launch.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "ops/attention/compiled/params.hpp"
#include "ops/compiled/tensor_map.hpp"
#include "ops/pointwise.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::wgmma {
namespace {

/// The address is moved back by a box, which the coordinates make up for. It is never read there.
void* before(const void* data, std::int64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(data) - bytes);
}

/// Then only the device knows how long a job is.
bool is_irregular(const AttentionCall& call) {
  return call.q_offsets || call.kv_offsets || call.kv_lengths || call.mask_mod != nullptr || call.blocks ||
         (call.mask && call.mask->dtype == DType::boolean);
}

/// Then jobs grow longer along a sequence.
bool is_sloped(const AttentionCall& call, const kernels::Tiling& tiling) {
  const bool banded = call.left != kUnbounded || call.right != kUnbounded;
  return banded && call.left + call.right >= (tiling.keys_outside ? call.longest_q : call.longest_kv) / 16;
}

/// As many planes as keep what they stream in L2, in sections of equal size, since a short last one balances badly.
std::int64_t section_of(const AttentionCall& call, const JobShape& shape, std::int64_t planes, std::int64_t tiles) {
  const kernels::Tiling& tiling = shape.tiling;
  constexpr std::int64_t kCacheBytes = 20 << 20;
  const std::int64_t row_bytes = (call.q.columns() + call.out.columns()) * size_of(call.q.dtype);
  const std::int64_t sharing = tiling.keys_outside ? 1 : call.group();
  // With the keys outside, the sums for grad_q are as large again, and one query head of a group is streamed at a time.
  const std::int64_t streamed = tiling.keys_outside ? 2 * call.longest_q * row_bytes : call.longest_kv * row_bytes;
  const std::int64_t groups = planes / sharing;
  // The last section's longest jobs must start well before the end, so it has a few for each SM. Those of an irregular
  // call may come anywhere, which takes more; several blocks that run together then still share each plane.
  const std::int64_t fewest =
      std::max(divide_up(3 * std::int64_t{shape.sms}, sharing * tiles * shape.parts),
               is_irregular(call) ? divide_up(shape.sms, tiling.keys_outside ? 16 : 8 * sharing) : 1);
  const std::int64_t fitting = std::min(std::max(kCacheBytes / std::max<std::int64_t>(streamed, 1), fewest), groups);
  return divide_up(groups, divide_up(groups, fitting)) * sharing;
}

kernels::JobOrder order_of(const AttentionCall& call, const JobShape& shape) {
  const kernels::Tiling& tiling = shape.tiling;
  const std::int64_t sequences = (tiling.keys_outside ? call.kv_offsets : call.q_offsets) ? 1 : call.sequences;
  const std::int64_t heads = tiling.keys_outside ? call.k.heads() : call.q.heads();
  const std::int64_t slots = slots_of(call, tiling);
  const std::int64_t jobs = slots * heads * shape.parts;
  if (jobs > std::numeric_limits<int>::max()) throw Error(ErrorKind::unsupported, "the call has over 2^31 tiles");
  const std::int64_t planes = sequences * heads;
  const bool differ = is_irregular(call) || is_sloped(call, tiling);
  const std::int64_t section = differ ? section_of(call, shape, planes, slots / sequences) : heads / call.k.heads();
  const bool by_ticket = jobs > shape.sms && differ && (is_irregular(call) || section < planes);
  const auto word = [](std::int64_t value) { return static_cast<kernels::u32>(value); };
  return {word(jobs), word(shape.parts), word(slots / sequences), word(heads), word(planes), word(section), by_ticket};
}

}  // namespace

kernels::TensorMap rows_map(const HeadGrid& grid, std::int64_t batches, int box_rows) {
  const std::int64_t bytes = size_of(grid.dtype);
  const std::int64_t pitch = grid.strides[2] * bytes;
  return tensor_map(before(grid.data, box_rows * pitch), grid.dtype,
                    std::array<MapAxis, 5>{{{grid.columns(), bytes, static_cast<int>(kernels::kRowBytes / bytes)},
                                            {box_rows, pitch, box_rows},
                                            {grid.rows() + 1, pitch},
                                            {grid.heads(), grid.strides[1] * bytes},
                                            {std::max(grid.batch(), batches), grid.strides[0] * bytes}}});
}

kernels::TensorMap transposed_values_map(const HeadGrid& grid, std::int64_t batches, int box_columns) {
  return tensor_map(before(grid.data, kernels::kRowBytes), grid.dtype,
                    std::array<MapAxis, 5>{{{kernels::kRowBytes, 1, kernels::kRowBytes},
                                            {divide_up(grid.columns(), kernels::kRowAtom) + 1, kernels::kRowAtom},
                                            {grid.rows(), grid.strides[2], box_columns},
                                            {grid.heads(), grid.strides[1]},
                                            {std::max(grid.batch(), batches), grid.strides[0]}}});
}

kernels::TensorMap statistics_map(const kernels::BackwardParams& backward, std::int64_t heads, int box_rows) {
  constexpr std::int64_t kBytes = sizeof(float);
  return tensor_map(
      before(backward.shifts, box_rows * kBytes), DType::fp32,
      std::array<MapAxis, 4>{{{box_rows, kBytes, box_rows},
                              {(backward.padded_rows / kernels::kRowAtom) + 1, kernels::kRowAtom * kBytes},
                              {heads, backward.padded_rows * kBytes},
                              {2, (backward.means - backward.shifts) * kBytes, 2}}},
      false);
}

void launch_jobs(const AttentionCall& call, const JobShape& shape, kernels::WgmmaAttentionParams& params,
                 const jit::Kernel& kernel, Stream stream) {
  params.order = order_of(call, shape);
  if (params.order.by_ticket && !call.gradients && params.call.map.words == nullptr) {
    clear_word(params.call.ticket, call.device, stream);
  }
  kernel.launch({.grid = {std::min<unsigned>(params.order.jobs, shape.sms), 1, 1},
                 .threads = shape.threads,
                 .shared_bytes = shape.shared_bytes,
                 .dependent = true},
                &params, stream);
}

}  // namespace warpfit::ops::wgmma
