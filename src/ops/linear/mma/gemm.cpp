#include "ops/linear/mma/gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/epilogue.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops::mma {
namespace {

using kernels::Divided;
using kernels::MmaProduct;
using kernels::Type;

class MmaCandidate final : public GemmCandidate {
 public:
  MmaCandidate(Gemm gemm, const OperandPasses& passes, const LinearProblem& problem, const Device& device)
      : GemmCandidate(passes),
        gemm_(std::move(gemm)),
        features_(device.features),
        resident_(device.sms * resident_blocks(gemm_.blocks_per_sm, gemm_.summary.shared_bytes, device)),
        whole_runs_(has_whole_runs(problem, device)) {
    planning::Summary& summary = gemm_.summary;
    summary.config += passes.description();
    summary.estimated_us += passes.estimated_us(device);
    const MmaProduct& product = gemm_.product;
    if (product.weight != product.multiplied() && product.block == 0) {
      summary.notes.push_back(fmt::format("FP8 is emulated: it stays FP8 in memory, and is decoded to {} in registers",
                                          name_of(static_cast<DType>(product.multiplied()))));
    }
  }

  [[nodiscard]] planning::Summary summary() const override { return gemm_.summary; }

 private:
  [[nodiscard]] jit::Source gemm_source() const override {
    std::string title(gemm_.name);
    title[0] = static_cast<char>(std::toupper(title[0]));
    return source_of({.entry = fmt::format("warpfit_{}_gemm", gemm_.name),
                      .header = fmt::format("kernels/gemm/mma/{}.cuh", gemm_.name),
                      .definitions = fmt::format("constexpr {}Config kConfig{};", title, gemm_.config),
                      .kernel = title + "Gemm<kConfig>",
                      .params = "MmaParams",
                      .threads = gemm_.summary.threads,
                      .blocks_per_sm = gemm_.blocks_per_sm,
                      .instructions = with_wait_if_dependent(
                          {mma_instruction(gemm_.product.has, gemm_.product.multiplied())}, features_)});
  }

  void launch_gemm(const LinearCall& call, const jit::Kernel& kernel, Stream stream) const override {
    const MmaProduct& product = gemm_.product;
    const double weight_to_x =
        static_cast<double>(bytes_of(product.weight, gemm_.width)) / bytes_of(product.x, gemm_.tokens);
    const kernels::MmaParams params{
        .x = scaled_view(call.x),
        .weight = scaled_view(call.weight),
        .epilogue = epilogue_of(call),
        .raster = raster_of(call.out, gemm_.tokens, gemm_.width / (call.gated ? 2 : 1), weight_to_x, resident_),
        .groups = call.groups,
        .depth = static_cast<int>(call.x.values.columns),
        .whole_runs = whole_runs_};
    const std::int64_t tiles = most_row_tiles(call, gemm_.tokens) * params.raster.columns;
    const std::int64_t blocks = gemm_.walks_tiles ? std::min<std::int64_t>(tiles, resident_) : tiles;
    kernel.launch({.grid = {static_cast<unsigned>(blocks), 1, 1},
                   .threads = gemm_.summary.threads,
                   .shared_bytes = gemm_.summary.shared_bytes,
                   .dependent = product.has.dependent_launch},
                  &params, stream);
  }

  Gemm gemm_;
  FeatureSet features_;
  int resident_;
  bool whole_runs_;
};

}  // namespace

bool has_whole_runs(const LinearProblem& problem, const Device& device) {
  const DType dtype = problem.out.dtype;
  const Layout vectors{dtype, Order::row_major, kernels::kVectorBytes};
  const bool rounds = dtype == DType::fp16 || (dtype == DType::bf16 && device.features.has(Feature::bf16_tensor_cores));
  return rounds && out_columns(problem) % kernels::kRun == 0 && problem.out == vectors &&
         problem.residual.value_or(vectors) == vectors;
}

MmaProduct product_of(const LinearProblem& problem, const OperandPasses& passes, const Device& device) {
  MmaProduct product{features_of(device.features), type_of(passes.x_dtype()), type_of(problem.weight.values.dtype)};
  if (problem.weight.microscaled()) {
    product.block = block_columns(problem.weight.scaling);
    // A load must not reach past a row's last scale, where there may be a NaN.
    const std::int64_t scales = divide_up(problem.k, product.block);
    product.scales_at_once = static_cast<int>(std::gcd(std::clamp<int>(problem.weight.scale_alignment, 1, 4), scales));
  }
  if (problem.grouping != Grouping::none) {
    product.divided = problem.grouping == Grouping::depth ? Divided::by_depth : Divided::by_rows;
  }
  // What the product cannot use stays out of its source, so that more chips share the image.
  product.has.fp8_mma = product.has.fp8_mma && product.x == Type::e4m3;
  product.has.fp8_convert = product.has.fp8_convert && product.weight != product.multiplied();
  return product;
}

std::string literal(const MmaProduct& product) {
  return fmt::format("{{.has = {}, .x = {}, .weight = {}, .block = {}, .scales_at_once = {}, .divided = Divided({})}}",
                     ops::literal(product.has), ops::literal(product.x), ops::literal(product.weight), product.block,
                     product.scales_at_once, static_cast<int>(product.divided));
}

std::shared_ptr<const LinearCandidate> candidate_for(Gemm gemm, const OperandPasses& passes,
                                                     const LinearProblem& problem, const Device& device) {
  return std::make_shared<MmaCandidate>(std::move(gemm), passes, problem, device);
}

}  // namespace warpfit::ops::mma
