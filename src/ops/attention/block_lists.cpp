#include "ops/attention/block_lists.hpp"

#include <mutex>
#include <unordered_map>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "kernels/attention/block_lists_params.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/attention/compiled/tile_map.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "plan/planner.hpp"
#include "plan/scratch.hpp"

namespace warpfit::ops {
namespace {

/// These kernels need no feature, so a rehearsal has nothing to change in them.
jit::Kernel compiled(const jit::Source& source, int ordinal) {
  const auto target = hardware::choose_target(Device::at(ordinal), Toolchain::installed(), {});
  if (const auto* refusal = std::get_if<hardware::Refusal>(&target)) hardware::throw_refusal(*refusal);
  return jit::Kernel::load(source, std::get<hardware::Target>(target), ordinal);
}

const jit::Kernel& list_kernel(const std::string& name, int ordinal) {
  static auto& kernels = *new hardware::OncePerKey<std::pair<std::string, int>, jit::Kernel>;
  return kernels.get({name, ordinal}, [&] {
    return compiled(source_of({.entry = "warpfit_block_lists",
                               .header = "kernels/attention/block_lists.cuh",
                               .kernel = name,
                               .params = name + "Params",
                               .threads = kernels::kBlockListThreads}),
                    ordinal);
  });
}

jit::Kernel map_kernel(const expr::Structure& mask, int ordinal) {
  using Key = std::pair<expr::Structure, int>;
  using Hash = decltype([](const Key& key) { return key.first.hash(); });
  static auto& mutex = *new std::mutex;
  static auto& kernels = *new std::unordered_map<Key, jit::Kernel, Hash>;
  const Key key{mask, ordinal};
  const std::scoped_lock lock(mutex);
  if (const auto found = kernels.find(key); found != kernels.end()) return found->second;
  if (kernels.size() == planning::kMostPlans) kernels.clear();
  return kernels.emplace(key, compiled(tile_map_source({.mask_mod = mask}, {}), ordinal)).first->second;
}

kernels::BlockListPair on_device(const BlockListPair& lists) {
  const auto one = [](const BlockList& list) {
    return kernels::BlockList{device_grid(grid_of(list.counts, 2)), device_grid(grid_of(list.indices, 3))};
  };
  return {one(lists.partial), lists.full ? one(*lists.full) : kernels::BlockList{}};
}

kernels::BlockGrid size_of(const Tensor& blocks) {
  const auto size = [&](int axis) { return static_cast<int>(blocks.shape.at(axis)); };
  return {size(0), size(1), size(2), size(3)};
}

jit::LaunchShape warp_for_each(const kernels::BlockGrid& size, std::int64_t lines, unsigned times) {
  const std::int64_t warps = std::int64_t{size.batch} * size.heads * lines;
  return {.grid = {static_cast<unsigned>(divide_up(warps * kernels::kWarp, kernels::kBlockListThreads)), times, 1},
          .threads = kernels::kBlockListThreads};
}

}  // namespace

void list_blocks(const expr::Function& mask, const expr::Extents& extents, int queries, int keys,
                 const BlockListPair& by_row, const BlockListPair& by_column, Stream stream) {
  const int ordinal = by_row.partial.counts.device;
  const AttentionCall call{.q = {.shape = {extents.batch, extents.heads, extents.queries, 1}},
                           .k = {.shape = {extents.batch, extents.heads, extents.keys, 1}},
                           .sequences = extents.batch,
                           .longest_q = extents.queries,
                           .longest_kv = extents.keys,
                           .mask_mod = &mask,
                           .device = ordinal};
  kernels::AttentionParams params = params_of(call);
  add_function_words(call, params);
  const jit::Kernel mapper = map_kernel(narrowed(mask, extents), ordinal);
  const jit::Kernel& lister = list_kernel("ListBlocks", ordinal);

  const hardware::ContextGuard context(ordinal);
  const kernels::Tiling tiling{queries, keys};
  const planning::Scratch map(tile_map_bytes(call, tiling, false), ordinal, stream);
  launch_tile_map(call, tiling, false, params, map.data(), mapper, {}, stream);
  const kernels::ListBlocksParams listing{.map = params.map,
                                          .size = size_of(by_row.partial.indices),
                                          .whole_rows = static_cast<int>(extents.queries / queries),
                                          .by_row = on_device(by_row),
                                          .by_column = on_device(by_column)};
  lister.launch(
      warp_for_each(listing.size, std::int64_t{listing.size.rows} + listing.size.columns, by_row.full ? 2 : 1),
      &listing, stream);
}

void tabulate_blocks(const BlockListPair& lists, const Tensor& coverage, Stream stream) {
  if (is_empty(coverage)) return;
  const jit::Kernel& kernel = list_kernel("TabulateBlocks", coverage.device);
  const auto places = [](const BlockList& list) { return static_cast<int>(columns_of(list.indices)); };
  const kernels::TabulateBlocksParams params{.lists = on_device(lists),
                                             .places = {places(lists.partial), lists.full ? places(*lists.full) : 0},
                                             .size = size_of(coverage),
                                             .table = static_cast<kernels::Coverage*>(coverage.data)};
  const hardware::ContextGuard context(coverage.device);
  kernel.launch(warp_for_each(params.size, params.size.rows, 1), &params, stream);
}

}  // namespace warpfit::ops
