#include <fmt/format.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "kernels/built_in/linear.hpp"
#include "ops/arena.hpp"
#include "ops/checks.hpp"
#include "ops/linear/epilogue.hpp"
#include "ops/linear/families.hpp"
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

bool has_whole_quads(const Layout& layout, std::int64_t k) {
  return layout.order == Order::row_major && layout.alignment >= kernels::kQuad * size_of(layout.dtype) &&
         k % kernels::kQuad == 0;
}

Variant tiled_for(const LinearProblem& problem) {
  const bool packed = problem.weight.values.dtype == DType::fp32 && has_whole_quads(problem.x.values, problem.k) &&
                      has_whole_quads(problem.weight.values, problem.k);
  if (packed) return {"linear_tiled", "warpfit_tiled_packed", kernels::kSquareTile, true, 0.5, 0.65};
  return {"linear_tiled", "warpfit_tiled", kernels::kSquareTile, false, 0.5, 0.5};
}

Variant few_rows_for(const LinearProblem& problem) {
  const Layout& weight = problem.weight.values;
  const bool packed = has_whole_quads(weight, problem.k);
  const double share = packed ? 1 : (weight.order == Order::row_major ? 0.4 : 0.2);
  return {"linear_few_rows", "warpfit_few_rows", kernels::kFewRowsTile, packed, 0.7 * share, 0.2 * share};
}

double estimate_us(const Variant& variant, const LinearProblem& problem, const Device& device) {
  LinearProblem padded = problem;
  padded.m = round_up(problem.m, variant.tile.rows);
  padded.n = round_up(problem.n, variant.tile.width);
  const std::int64_t tiles = padded.m / variant.tile.rows * (padded.n / variant.tile.width);
  const double fill = planning::wave_fill(device, static_cast<double>(tiles));
  return planning::roofline_us(device, {.bytes = bytes_of(problem),
                                        .flops = flops_of(padded),
                                        .bandwidth_share = variant.bandwidth_share * fill,
                                        .compute_share = variant.compute_share * fill,
                                        .launches = problem.quantize_input ? 2 : 1});
}

class SimtLinear final : public LinearCandidate {
 public:
  SimtLinear(const Variant& variant, const LinearProblem& problem, const Device& device)
      : variant_(variant),
        estimated_us_(estimate_us(variant, problem, device)),
        decodes_fp8_(problem.weight.quantized()),
        quantizes_(problem.quantize_input && problem.k > 0) {}

  [[nodiscard]] planning::Summary summary() const override {
    const kernels::SimtTile& tile = variant_.tile;
    planning::Summary summary{
        fmt::format("{}x{}x{} tiles{}", tile.rows, tile.width, tile.depth, variant_.packed ? ", vector loads" : ""),
        estimated_us_, shared_bytes(), kernels::kSimtThreads};
    summary.notes.emplace_back(decodes_fp8_ ? "FP8 is emulated: decoded in software, multiplied in fp32 on CUDA cores"
                                            : "multiplied in fp32 on CUDA cores");
    return summary;
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    std::vector kernels{jit::Kernel::built_in(variant_.file, variant_.entry, ordinal)};
    if (quantizes_) kernels.push_back(load_quantizer(Scaling::block_1x128, ordinal).front());
    return kernels;
  }

  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const override {
    Arena arena(nullptr);
    if (quantizes_) arena.take_rounded(call.x.values);
    return arena.used();
  }

  void launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const override {
    const kernels::Epilogue epilogue = epilogue_of(call);
    const std::int64_t down = divide_up(call.out.rows, variant_.tile.rows);
    const std::int64_t across = divide_up(call.out.columns, kernels::tile_columns(epilogue, variant_.tile.width));
    if (down * across > kLargestSize) {
      throw Error(ErrorKind::unsupported,
                  fmt::format("out needs {} thread blocks; a grid holds {}", down * across, kLargestSize));
    }
    ScaledMatrix x = call.x;
    if (quantizes_) {
      x = Arena(workspace).take_rounded(call.x.values);
      launch_quantizer({call.x.values, x, call.device}, kernels.subspan(1), nullptr, stream);
    }
    const kernels::SimtLinearParams params{.x = scaled_view(x),
                                           .weight = scaled_view(call.weight),
                                           .epilogue = epilogue,
                                           .depth = static_cast<unsigned>(call.x.values.columns),
                                           .tiles_down = static_cast<unsigned>(down),
                                           .tiles_across = static_cast<unsigned>(across),
                                           .packed = variant_.packed};
    kernels[0].launch({{static_cast<unsigned>(down * across), 1, 1}, kernels::kSimtThreads, shared_bytes()}, &params,
                      stream);
  }

 private:
  [[nodiscard]] int shared_bytes() const { return variant_.tile.shared_floats * size_of(DType::fp32); }

  Variant variant_;
  double estimated_us_;
  bool decodes_fp8_;
  bool quantizes_;
};

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (auto refusal = refuse_groups_and_microscaling(problem)) return *refusal;
  return planning::Candidates<LinearCall>{std::make_shared<SimtLinear>(tiled_for(problem), problem, device),
                                          std::make_shared<SimtLinear>(few_rows_for(problem), problem, device)};
}

}  // namespace

LinearFamily simt_linear() { return {"simt", planning::Origin::built_in, {}, offer}; }

}  // namespace warpfit::ops
