// The core's side of warpfit/_block_mask.py.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "bindings.hpp"
#include "expr.hpp"
#include "expr/evaluate.hpp"
#include "expr/patterns.hpp"
#include "expr/tiles.hpp"
#include "ops/attention/block_lists.hpp"
#include "ops/attention/grid.hpp"
#include "ops/checks.hpp"
#include "ops/tensor.hpp"
#include "views.hpp"
#include "warpfit/error.hpp"

namespace warpfit::python {
namespace {

using Coverages = nb::ndarray<std::uint8_t, nb::ndim<4>, nb::device::cpu>;

expr::Function mask_of(Inputs& inputs, const nb::tuple& mods, int device) {
  expr::Function mask = functions_of(inputs, mods).mask_mod.value();
  check_mask_mod(mask, device);
  return mask;
}

void classify_blocks(const nb::tuple& mods, const Coverages& out, std::int64_t queries, std::int64_t keys,
                     std::int64_t query_block, std::int64_t key_block) {
  Inputs inputs;
  expr::Evaluator evaluator(mask_of(inputs, mods, kHost));
  const auto view = out.view();
  const nb::gil_scoped_release released;
  const auto size = [&](int axis) { return out.shape_ptr()[axis]; };
  for (std::int64_t row = 0; row < size(0) * size(1) * size(2); ++row) {
    const std::int64_t q = row % size(2);
    expr::Tile tile{row / size(2) / size(1), row / size(2) % size(1), q * query_block,
                    std::min((q + 1) * query_block, queries)};
    for (std::int64_t k = 0; k < size(3); ++k) {
      tile.first_key = k * key_block;
      tile.end_key = std::min((k + 1) * key_block, keys);
      view(tile.batch, tile.head, q, k) = static_cast<std::uint8_t>(classify_exactly(evaluator, tile));
    }
  }
}

/// False if our kernels cannot do it.
template <class Operation>
bool launches(int device, const Operation& operation) {
  try {
    launch(device, operation);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return false;
  }
}

/// The eight tensors in the order of `BlockMask`'s arguments, or None.
nb::object list_blocks(const nb::tuple& mods, const std::array<std::int64_t, 6>& sizes, bool separates, int device) {
  if (std::ranges::max(sizes) > ops::kLargestSize) return nb::none();
  const auto [batch, heads, queries, keys, query_block, key_block] = sizes;
  Inputs inputs;
  const expr::Function mask = mask_of(inputs, mods, device);
  nb::list tensors;
  const auto new_list = [&](std::int64_t lines, std::int64_t places) {
    const std::array shape{batch, heads, lines, places};
    const auto add = [&](std::size_t rank) {
      const nb::object tensor = Torch::get().empty(std::span(shape).first(rank), DType::int32, device);
      tensors.append(tensor);
      return view_of(tensor, "a list", Kinds::all);
    };
    return ops::BlockList{add(3), add(4)};
  };
  const auto new_pair = [&](std::int64_t lines, std::int64_t places) {
    const ops::BlockListPair pair{new_list(lines, places),
                                  separates ? std::optional{new_list(lines, places)} : std::nullopt};
    while (tensors.size() % 4 != 0) tensors.append(nb::none());
    return pair;
  };
  const std::int64_t rows = ops::divide_up(queries, query_block);
  const std::int64_t columns = ops::divide_up(keys, key_block);
  const ops::BlockListPair by_row = new_pair(rows, columns);
  const ops::BlockListPair by_column = new_pair(columns, rows);
  const bool done = launches(device, [&](Stream stream) {
    ops::list_blocks(mask, {batch, heads, queries, keys}, static_cast<int>(query_block), static_cast<int>(key_block),
                     by_row, by_column, stream);
  });
  return done ? nb::object(tensors) : nb::none();
}

/// The table of a mask's four lists by row, or None if they are not plain int32 tensors of matching shapes on one GPU.
nb::object tabulate_blocks(const nb::tuple& lists, const std::array<std::int64_t, 4>& shape) {
  std::array<Tensor, 4> views{};
  const std::size_t count = lists[2].is_none() || lists[3].is_none() ? 2 : 4;
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor& view = views.at(i) = view_of(lists[i], "a list of block_mask", Kinds::all);
    const int axes = view.rank - static_cast<int>(i % 2);
    if (view.dtype != DType::int32 || view.device == kHost || view.device != views[0].device || axes < 1 || axes > 3 ||
        !std::ranges::equal(ops::grid_of(view, 2 + static_cast<int>(i % 2)).shape | std::views::take(3),
                            std::span(shape).first(3))) {
      return nb::none();
    }
  }
  const ops::BlockListPair pair{{views[0], views[1]},
                                count == 4 ? std::optional{ops::BlockList{views[2], views[3]}} : std::nullopt};
  const nb::object table = Torch::get().empty(shape, DType::boolean, views[0].device);
  const Tensor coverage = view_of(table, "a table", Kinds::all);
  const bool done = launches(coverage.device, [&](Stream stream) { ops::tabulate_blocks(pair, coverage, stream); });
  return done ? table : nb::none();
}

}  // namespace

void bind_block_mask(nb::module_& module) {
  module.def("classify_blocks", classify_blocks);
  module.def("list_blocks", list_blocks);
  module.def("tabulate_blocks", tabulate_blocks);
  module.def("is_band", [](const nb::tuple& mods) {
    Inputs inputs;
    return band_of(mask_of(inputs, mods, kHost)).is_all;
  });
}

}  // namespace warpfit::python
