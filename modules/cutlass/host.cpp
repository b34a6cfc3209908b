// The host's half of one kernel. image.hpp, which the build writes once the cubin is proved, embeds that.
#include <cstring>

#include "image.hpp"
#include "registry.hpp"
#include "table.hpp"

namespace warpfit::ops::cutlass_module {
namespace {

static_assert(sizeof(Kernel::Params) == kDeviceParamsBytes, "the two compilers disagree about the kernel's argument");
static_assert(sizeof(Kernel::Params) <= sizeof(GemmLaunch::params) && alignof(Kernel::Params) <= alignof(GemmLaunch));

/// Whether the staging pass puts scales where the layouts that the table holds will look for them.
template <class F>
consteval bool scales_agree(int rows, int depth) {
  const auto sizes = cute::make_shape(rows, rows, depth, 1);
  const auto of_x = F::Scales::tile_atom_to_shape_SFA(sizes);
  const auto of_weight = F::Scales::tile_atom_to_shape_SFB(sizes);
  const int bytes = kernels::bytes_of(F::kScales);
  const auto ours = [&](int row, int k) {
    return kernels::scale_offset(F::kScales, row, k / F::kBlock, kernels::ceil_div(depth, F::kBlock));
  };
  for (int row = 0; row < rows; ++row) {
    const int k = ((row * 37) + depth - 1) % depth;
    if (of_x(row, k, 0) * bytes != ours(row, k)) return false;
    if (of_weight(row, k, 0) * bytes != ours(F::kScales == Type::fp32 ? row / kernels::kScaleBlock : row, k))
      return false;
  }
  return true;
}

template <class... Formats>
constexpr bool kScalesAgree =
    ((scales_agree<Formats>(1, 32) && scales_agree<Formats>(131, 512) && scales_agree<Formats>(277, 1184)) && ...);
static_assert(kScalesAgree<formats::fp8, formats::mxfp8, formats::nvfp4>);

Kernel::Arguments arguments_for(const Table& table, int sms) {
  Kernel::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  arguments.problem_shape = {table.count, table.sizes, nullptr};  // The host never learns the sizes.
  arguments.mainloop = table.operands;
  arguments.epilogue.ptr_D = table.outs;
  arguments.epilogue.dD = table.out_strides;
  arguments.epilogue.thread.alpha_ptr_array = table.factors;
  arguments.epilogue.thread.dAlpha = {cute::_0{}, cute::_0{}, 1};
  arguments.hw_info.sm_count = sms;
  return arguments;
}

std::size_t workspace_bytes(const kernels::StagedProduct& product, int sms) {
  const Table table(product, nullptr);
  return table.end + Kernel::get_workspace_size(arguments_for(table, sms));
}

bool prepare(const TableParams& params, int sms, bool walks_rows_first, GemmLaunch& launch) {
  const Table table(params.product, params.workspace);
  Kernel::Arguments arguments = arguments_for(table, sms);
  using Order = decltype(arguments.scheduler.raster_order);
  arguments.scheduler.raster_order = walks_rows_first ? Order::AlongM : Order::AlongN;
  const Kernel::Params made = Kernel::to_underlying_arguments(arguments, reinterpret_cast<void*>(table.end));
  std::memcpy(launch.params.data(), static_cast<const void*>(&made), sizeof(made));
  const dim3 grid = Kernel::get_grid_shape(made);
  launch.grid = {grid.x, grid.y, grid.z};
  return !take_refusal();
}

const bool kAdded = add({.target = kTarget,
                         .values = Format::kValues,
                         .scales = Format::kScales,
                         .out = kOut,
                         .image = warpfit_cubin,
                         .image_bytes = kCubinBytes,
                         .tile = kTile,
                         .threads = Kernel::MaxThreadsPerBlock,
                         .shared_bytes = Kernel::SharedStorageSize,
                         .workspace_bytes = workspace_bytes,
                         .prepare = prepare});

}  // namespace
}  // namespace warpfit::ops::cutlass_module
