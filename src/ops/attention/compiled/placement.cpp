#include "ops/attention/compiled/placement.hpp"

#include <algorithm>
#include <array>

#include "kernels/attention/passes/params.hpp"
#include "ops/arena.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/attention/compiled/tile_map.hpp"

namespace warpfit::ops {
namespace {

using kernels::kRowAtom;
using GridShape = std::array<std::int64_t, 4>;

/// Rows lie `pitch` elements apart.
HeadGrid take_grid(Arena& arena, DType dtype, const GridShape& shape, std::int64_t pitch) {
  HeadGrid grid{.dtype = dtype, .shape = shape};
  std::int64_t step = 1;
  for (int axis = 3; axis >= 0; --axis) {
    grid.strides.at(axis) = shape.at(axis) > 1 ? step : 0;
    step *= axis == 3 ? pitch : shape.at(axis);
  }
  grid.data = arena.take_bytes(step * size_of(dtype));
  return grid;
}

HeadGrid take_grid(Arena& arena, DType dtype, const GridShape& shape) {
  return take_grid(arena, dtype, shape, shape[3]);
}

/// Batches or heads that repeat are copied once.
void place_operand(Arena& arena, HeadGrid& grid, const Layout& layout, DType dtype, const Recipe& recipe) {
  const std::int64_t columns = padded_size(grid.columns(), recipe);
  if (is_easy(layout, grid.columns(), dtype, columns)) return;
  const HeadGrid once = without_repeats(grid);
  HeadGrid copy = take_grid(arena, dtype, {once.batch(), once.heads(), grid.rows(), columns});
  copy.shape = {grid.batch(), grid.heads(), grid.rows(), columns};
  grid = copy;
}

HeadGrid take_transposed(Arena& arena, const AttentionCall& call) {
  const bool packed = call.kv_offsets && !call.page_table;
  const bool differs = !packed && (call.page_table || call.kv_lengths || call.v.batch() > 1);
  const std::int64_t atoms =
      packed ? (call.v.rows() / kRowAtom) + call.sequences + 1 : divide_up(call.kv_capacity(), kRowAtom);
  return take_grid(arena, call.v.dtype,
                   {differs ? call.sequences : 1, call.v.heads(), call.v.columns(), atoms * kRowAtom});
}

void place_partial_gradients(Arena& arena, AttentionCall& call, const Recipe& recipe, int splits) {
  const auto take_like = [&](const HeadGrid& keys) {
    return take_grid(arena, DType::fp32,
                     {call.kv_offsets ? 1 : call.sequences, keys.heads() * splits, keys.rows(), keys.columns()});
  };
  AttentionGradients& gradients = *call.gradients;
  if (gradients.q && !recipe.sums_grad_q) gradients.q = take_grid(arena, DType::fp32, call.q.shape);
  if (gradients.k) gradients.k = take_like(call.k);
  if (gradients.v) gradients.v = take_like(call.v);
}

kernels::u32* take_tickets(Arena& arena, const Recipe& recipe) {
  if (!recipe.takes_ticket) return nullptr;
  return static_cast<kernels::u32*>(arena.take_bytes(std::ssize(recipe.stages) * std::int64_t{sizeof(kernels::u32)}));
}

void place_rows(Arena& arena, AttentionPlacement& placed, const Recipe& recipe) {
  // A kernel's last tile may reach so far past the last row.
  constexpr std::int64_t kSpareRows = 256;
  constexpr std::int64_t kSumColumnsStep = 64;
  const AttentionCall& call = placed.easy;
  AttentionGradients& gradients = *placed.easy.gradients;
  kernels::BackwardParams& backward = placed.backward;
  backward.padded_rows = slots_of(call, {.queries = kRowAtom, .keys = kRowAtom}) * kRowAtom;
  backward.sum_columns = static_cast<int>(round_up(call.q.columns(), kSumColumnsStep));
  const auto take_floats = [&](std::int64_t columns) {
    const std::int64_t rows = (call.q.heads() * backward.padded_rows) + kSpareRows;
    return static_cast<float*>(arena.take_bytes(rows * columns * size_of(DType::fp32)));
  };
  backward.shifts = take_floats(1);
  backward.means = take_floats(1);

  placed.sums = arena.take_bytes(0);
  const std::size_t before = arena.used();
  placed.tickets = take_tickets(arena, recipe);
  if (gradients.q && recipe.sums_grad_q) backward.grad_q_sums = take_floats(backward.sum_columns);
  if (const auto& mask = gradients.mask) {
    gradients.mask = take_grid(arena, DType::fp32, mask->shape, round_up(mask->columns(), kernels::kOctet));
  }
  placed.sum_bytes = arena.used() - before;
}

}  // namespace

void place_partial_results(Arena& arena, AttentionCall& call, int splits) {
  const auto take = [&](std::int64_t columns) {
    return take_grid(arena, DType::fp32, {call.q.batch(), call.q.heads() * splits, call.q.rows(), columns});
  };
  call.out = take(call.v.columns());
  call.lse = take(1);
  if (call.max_scores) call.max_scores = take(1);
  call.sinks.reset();
}

std::int64_t padded_size(std::int64_t size, const Recipe& recipe) {
  return round_up(size, kernels::kVectorBytes / std::min(size_of(recipe.q_dtype), size_of(recipe.kv_dtype)));
}

bool is_easy(const Layout& layout, std::int64_t columns, DType dtype, std::int64_t padded) {
  return layout == Layout{dtype, Order::row_major, kernels::kVectorBytes} && columns == padded;
}

HeadGrid without_repeats(HeadGrid grid) {
  for (const int axis : {0, 1}) {
    if (grid.strides.at(axis) == 0) grid.shape.at(axis) = 1;
  }
  return grid;
}

AttentionPlacement::AttentionPlacement(const AttentionCall& call, const AttentionProblem& problem, const Recipe& recipe,
                                       int splits, void* workspace)
    : easy(call) {
  Arena arena(workspace);
  if (!problem.gradients) tickets = take_tickets(arena, recipe);
  place_operand(arena, easy.q, problem.q, recipe.q_dtype, recipe);
  place_operand(arena, easy.k, problem.k, recipe.kv_dtype, recipe);
  place_operand(arena, easy.v, problem.v, recipe.kv_dtype, recipe);
  if (recipe.transposes_v) transposed_v = take_transposed(arena, easy);
  if (problem.gradients) {
    place_operand(arena, easy.gradients->out, problem.gradients->out, recipe.q_dtype, recipe);
    place_rows(arena, *this, recipe);
    if (recipe.partial) place_partial_gradients(arena, easy, recipe, splits);
  } else if (recipe.partial) {
    place_partial_results(arena, easy, splits);
  }
  if (variant_of(problem).mapped()) {
    std::size_t most = 0;
    for (const kernels::Tiling& tiling : recipe.stages)
      most = std::max(most, tile_map_bytes(call, tiling, problem.mask_bits));
    tile_map = arena.take_bytes(static_cast<std::int64_t>(most));
  }
  bytes = arena.used();
}

}  // namespace warpfit::ops
