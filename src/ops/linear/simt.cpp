#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "kernels/built_in/linear.hpp"
#include "ops/arena.hpp"
#include "ops/checks.hpp"
#include "ops/linear/epilogue.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/passes.hpp"
#include "ops/pointwise.hpp"
#include "ops/quantize/simt.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"
#include "plan/cost.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

/// One of the family's kernels, and the shares of the device's peaks that it is expected to reach.
struct Variant {
  std::string_view file;
  std::string_view entry;
  kernels::SimtTile tile;
  bool packed;
  double bandwidth_share;
  double compute_share;
};

/// By `depth`, a group's part of a row starts and ends anywhere.
bool has_whole_quads(const Layout& layout, const LinearProblem& problem) {
  return layout.order == Order::row_major && problem.grouping != Grouping::depth && problem.k % kernels::kQuad == 0 &&
         layout.alignment >= kernels::kQuad * size_of(layout.dtype) / values_per_element(layout.dtype);
}

Variant tiled_for(const LinearProblem& problem) {
  const bool packed = problem.weight.values.dtype == DType::fp32 && has_whole_quads(problem.x.values, problem) &&
                      has_whole_quads(problem.weight.values, problem);
  if (packed) return {"linear_tiled", "warpfit_tiled_packed", kernels::kSquareTile, true, 0.5, 0.65};
  return {"linear_tiled", "warpfit_tiled", kernels::kSquareTile, false, 0.5, 0.5};
}

Variant few_rows_for(const LinearProblem& problem) {
  const Layout& weight = problem.weight.values;
  const bool packed = has_whole_quads(weight, problem);
  const double share = packed ? 1 : (weight.order == Order::row_major ? 0.4 : 0.2);
  return {"linear_few_rows", "warpfit_few_rows", kernels::kFewRowsTile, packed, 0.7 * share, 0.2 * share};
}

double estimate_us(const Variant& variant, const LinearProblem& problem, const Device& device) {
  const auto& tile = variant.tile;
  const double tiles = likely_row_tiles(problem, tile.rows) * static_cast<double>(divide_up(problem.n, tile.width));
  const double padding = tiles * tile.rows * tile.width / (likely_rows(problem) * static_cast<double>(problem.n));
  const double fill = planning::wave_fill(device, tiles);
  return planning::roofline_us(device, {.bytes = bytes_of(problem),
                                        .flops = flops_of(problem) * padding,
                                        .bandwidth_share = variant.bandwidth_share * fill,
                                        .compute_share = variant.compute_share * fill,
                                        .launches = problem.quantize_input ? 2 : 1});
}

class SimtLinear final : public LinearCandidate {
 public:
  SimtLinear(const Variant& variant, const LinearProblem& problem, const Device& device)
      : variant_(variant),
        estimated_us_(estimate_us(variant, problem, device)),
        format_(problem.weight.format()),
        quantized_(problem.weight.quantized()),
        quantizes_(problem.quantize_input && problem.k > 0) {}

  [[nodiscard]] planning::Summary summary() const override {
    const kernels::SimtTile& tile = variant_.tile;
    planning::Summary summary{
        fmt::format("{}x{}x{} tiles{}", tile.rows, tile.width, tile.depth, variant_.packed ? ", vector loads" : ""),
        estimated_us_, shared_bytes(), kernels::kSimtThreads};
    summary.notes.emplace_back(quantized_ && format_ == Format::fp8
                                   ? "FP8 is emulated: decoded in software, multiplied in fp32 on CUDA cores"
                                   : "multiplied in fp32 on CUDA cores");
    return summary;
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    std::vector kernels{jit::Kernel::built_in(variant_.file, variant_.entry, ordinal)};
    if (quantizes_) kernels.push_back(load_quantizer(format_, input_scaling(), ordinal).back());
    return kernels;
  }

  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const override {
    Arena arena(nullptr);
    if (quantizes_) take_rounded(arena, call);
    return arena.used();
  }

  void launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const override {
    const kernels::Epilogue epilogue = epilogue_of(call);
    const std::int64_t down = most_row_tiles(call, variant_.tile.rows);
    const std::int64_t across = divide_up(call.out.columns, kernels::tile_columns(epilogue, variant_.tile.width));
    if (down * across > kLargestSize) {
      throw Error(ErrorKind::unsupported,
                  fmt::format("out needs {} thread blocks; a grid holds {}", down * across, kLargestSize));
    }
    ScaledMatrix x = call.x;
    if (quantizes_) {
      Arena arena(workspace);
      x = take_rounded(arena, call);
      launch_quantizer({call.x.values, x, call.device}, kernels.subspan(1), nullptr, stream, stacking_of_x(call));
    }
    const kernels::SimtLinearParams params{.x = scaled_view(x),
                                           .weight = scaled_view(call.weight),
                                           .epilogue = epilogue,
                                           .depth = static_cast<unsigned>(columns_of(call.weight)),
                                           .tiles_across = static_cast<unsigned>(across),
                                           .groups = call.groups,
                                           .packed = variant_.packed};
    // Thread blocks loop over tiles. By `counts`, most of those that there could be often hold no rows.
    const std::int64_t tiles = std::max<std::int64_t>(down * across, 1);
    jit::LaunchShape shape{{static_cast<unsigned>(tiles), 1, 1}, kernels::kSimtThreads};
    if (call.groups.kind == Grouping::counts) shape = looping_grid(tiles * shape.threads, shape.threads, call.device);
    shape.shared_bytes = shared_bytes();
    kernels[0].launch(shape, &params, stream);
  }

 private:
  [[nodiscard]] Scaling input_scaling() const {
    return format_ == Format::fp8 ? Scaling::block_1x128 : parts_of(format_).scaling;
  }

  /// For x in the weight's format. Its scales are FP32, which holds those of every format.
  ScaledMatrix take_rounded(Arena& arena, const LinearCall& call) const {
    const Matrix& x = call.x.values;
    const int matrices = stacking_of_x(call).groups.count;
    if (format_ == Format::fp8) return arena.take_rounded(x, matrices);
    const DType values = parts_of(format_).values;
    return {arena.take(values, x.rows, x.columns / values_per_element(values), false, matrices),
            arena.take(DType::fp32, x.rows, divide_up(x.columns, block_columns(input_scaling())), false, matrices),
            input_scaling()};
  }

  [[nodiscard]] int shared_bytes() const { return variant_.tile.shared_floats * size_of(DType::fp32); }

  Variant variant_;
  double estimated_us_;
  Format format_;
  bool quantized_;
  bool quantizes_;
};

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  return planning::Candidates<LinearCall>{std::make_shared<SimtLinear>(tiled_for(problem), problem, device),
                                          std::make_shared<SimtLinear>(few_rows_for(problem), problem, device)};
}

}  // namespace

LinearFamily simt_linear() { return {"simt", planning::Origin::built_in, {}, offer}; }

}  // namespace warpfit::ops
