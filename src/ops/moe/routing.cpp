#include "ops/moe/routing.hpp"

#include <optional>
#include <string_view>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "ops/pointwise.hpp"
#include "ops/row_slices.hpp"
#include "ops/temporary.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

/// Up to here each pair counts all the others, which saves a launch.
constexpr int kMostPairsInOneChunk = 2048;
constexpr int kChunkPairs = 512;

struct RoutingKernels {
  jit::Kernel tally;
  jit::Kernel gather;
  jit::Kernel combine;
  jit::Kernel spread;
};

void launch(jit::Kernel RoutingKernels::* kernel, const void* params, std::int64_t threads, int ordinal,
            Stream stream) {
  static auto* const loaded =
      new hardware::OncePerKey<int, RoutingKernels>;  // Never destroyed: threads may call at exit.
  const hardware::ContextGuard context(ordinal);
  const RoutingKernels& kernels = loaded->get(ordinal, [&] {
    const auto load = [&](std::string_view entry) { return jit::Kernel::built_in("routing", entry, ordinal); };
    return RoutingKernels{load("warpfit_tally"), load("warpfit_gather"), load("warpfit_combine"),
                          load("warpfit_spread")};
  });
  jit::LaunchShape shape = looping_grid(threads, kernels::kRoutingThreads, ordinal);
  shape.dependent = true;
  (kernels.*kernel).launch(shape, params, stream);
}

void launch_combine(const Matrix& sorted, const kernels::Slot* slots, int choices, const Matrix& out, int device,
                    Stream stream) {
  const kernels::CombineParams params{typed_view(sorted), slots, choices, typed_view(out), out.rows, out.columns};
  if (device == kHost) {
    kernels::combine(params, {0, 1});
    return;
  }
  launch(&RoutingKernels::combine, &params, out.rows * divide_up(out.columns, kernels::kQuad), device, stream);
}

kernels::View in_bytes(const Matrix& matrix) {
  return {matrix.data, matrix.row_stride * size_of(matrix.dtype), matrix.column_stride * size_of(matrix.dtype)};
}

template <class Element>
Element* take(Arena& arena, std::int64_t count) {
  return static_cast<Element*>(arena.take_bytes(count * std::int64_t{sizeof(Element)}));
}

}  // namespace

Routing::Routing(const Matrix& ids, const Matrix& weights, std::int64_t experts, Arena& arena, int device,
                 Stream stream)
    : params_{.ids = view_of(ids),
              .wide_ids = ids.dtype == DType::int64,
              .weights = typed_view(weights),
              .choices = static_cast<int>(ids.columns),
              .pairs = static_cast<int>(ids.rows * ids.columns),
              .experts = static_cast<int>(experts)},
      device_(device),
      stream_(stream) {
  params_.chunk_pairs = params_.pairs <= kMostPairsInOneChunk ? kMostPairsInOneChunk : kChunkPairs;
  params_.chunks = kernels::ceil_div(params_.pairs, params_.chunk_pairs);
  params_.tallies = take<int>(arena, experts * params_.chunks);
  params_.offsets = take<int>(arena, experts);
  params_.slots = take<kernels::Slot>(arena, params_.pairs);
}

kernels::GroupParams Routing::groups() const {
  return {params_.offsets, 1, params_.experts, kernels::Grouping::offsets};
}

kernels::UnsortedGroups Routing::unsorted_groups() const {
  const kernels::View& ids = params_.ids;
  if (params_.pairs > params_.choices && ids.row_stride != params_.choices * ids.column_stride) return {};
  if (params_.pairs > kernels::kWarp) return {};
  return {static_cast<const int*>(ids.data), ids.column_stride * (params_.wide_ids ? 2 : 1), params_.pairs,
          params_.wide_ids};
}

void Routing::gather(const ScaledMatrix& x, const ScaledMatrix& sorted) const {
  kernels::RouteParams params = params_;
  params.x = in_bytes(x.values);
  params.sorted = in_bytes(sorted.values);
  params.columns = static_cast<int>(x.values.columns);
  params.element_bytes = size_of(x.values.dtype);
  params.x_scales = view_of(x.scales);
  params.sorted_scales = view_of(sorted.scales);
  params.scale_columns = static_cast<int>(x.scales.columns);
  if (device_ == kHost) {
    const kernels::Router router(params, {0, 1});
    if (params.chunks > 1) router.tally();
    router.gather();
    return;
  }
  const std::int64_t warp = kernels::kWarp;
  if (params.chunks > 1)
    launch(&RoutingKernels::tally, &params, warp * params.experts * params.chunks, device_, stream_);
  launch(&RoutingKernels::gather, &params, warp * (params.pairs + params.experts), device_, stream_);
}

void Routing::combine(const Matrix& sorted, const Matrix& out) const {
  launch_combine(sorted, params_.slots, params_.choices, out, device_, stream_);
}

void spread(const Spreading& args, Stream stream) {
  const kernels::SpreadParams params{.x = typed_view(matrix_of(args.x)),
                                     .slots = static_cast<const kernels::Slot*>(args.slots.data),
                                     .choices = static_cast<int>(args.slots.shape[1]),
                                     .out = typed_view(matrix_of(args.out)),
                                     .rows = args.rows ? typed_view(matrix_of(*args.rows)) : kernels::TypedView{},
                                     .dots = args.rows ? static_cast<float*>(args.dots.data) : nullptr,
                                     .pairs = args.out.shape[0],
                                     .columns = args.out.shape[1]};
  if (args.out.device == kHost) {
    kernels::spread(params, {0, 1});
  } else if (params.pairs > 0) {
    launch(&RoutingKernels::spread, &params, params.pairs * kernels::kWarp, args.out.device, stream);
  }
}

void combine(const Tensor& rows, const Tensor& slots, const Tensor& out, Stream stream) {
  if (is_empty(out)) return;
  std::optional<Temporary> padded;
  const Layout aligned{rows.dtype, Order::row_major, kernels::kVectorBytes};
  if (layout_of(matrix_of(rows)) != aligned || columns_of(rows) % kernels::kQuad != 0) {
    copy(rows, padded.emplace(rows, rows.dtype, stream).tensor(), stream);
  }
  launch_combine(matrix_of(padded ? padded->tensor() : rows), static_cast<const kernels::Slot*>(slots.data),
                 static_cast<int>(slots.shape[1]), matrix_of(out), out.device, stream);
}

}  // namespace warpfit::ops
