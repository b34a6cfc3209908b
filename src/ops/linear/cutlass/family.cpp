#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "hardware/architecture.hpp"
#include "ops/linear/cutlass/module.hpp"
#include "ops/linear/staged/candidate.hpp"
#include "ops/views.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

using cutlass_module::LoadedGemm;
using cutlass_module::Module;
using hardware::Refusal;

class CutlassLinear final : public StagedCandidate {
 public:
  CutlassLinear(const LinearProblem& problem, const Device& device, const Module& from, const LoadedGemm& loaded,
                StagingChoice choice)
      : StagedCandidate(problem, choice), loaded_(loaded), sms_(device.sms) {
    constexpr double kComputeShare = 0.5;
    const cutlass_module::Gemm& gemm = loaded.gemm;
    summary_ = {
        .config = fmt::format("{} {} to {}{}", parts_of(problem.weight.format()).name, fmt::join(gemm.tile, "x"),
                              name_of(static_cast<DType>(gemm.out)), passes_in_words()),
        .estimated_us = estimate_us(device, kComputeShare),
        .shared_bytes = gemm.shared_bytes,
        .threads = gemm.threads,
        .notes = {fmt::format("from CUTLASS {}, in {}", from.cutlass_version, from.path.string())},
        .never_run = !hardware::has_run_on(device),
        .build = planning::ModuleBuild{{gemm.target}, from.cuda}};
  }

  [[nodiscard]] planning::Summary summary() const override { return summary_; }

 private:
  [[nodiscard]] std::vector<jit::Kernel> load_gemm(int ordinal) const override {
    return {jit::Kernel::load(loaded_.image, cutlass_module::kTableEntry, ordinal),
            jit::Kernel::load(loaded_.image, cutlass_module::kGemmEntry, ordinal)};
  }

  [[nodiscard]] std::string_view gemm_identity() const override { return loaded_.image; }

  [[nodiscard]] std::size_t gemm_bytes(const kernels::StagedProduct& product) const override {
    return loaded_.gemm.workspace_bytes(product, sms_);
  }

  void launch_gemm(const LinearCall& call, const kernels::StagedProduct& product, std::span<const jit::Kernel> kernels,
                   void* workspace, Stream stream) const override {
    using cutlass_module::kTableThreads;
    const cutlass_module::Gemm& gemm = loaded_.gemm;
    const cutlass_module::TableParams table{product, workspace};
    // A wave then spans the smaller operand, which is the one to read again.
    const bool walks_rows_first =
        (call.groups.kind == Grouping::none ? product.rows : call.expected_rows) <= product.columns;
    cutlass_module::GemmLaunch launch{};
    if (!gemm.prepare(table, sms_, walks_rows_first, launch)) {
      throw Error(ErrorKind::unsupported, "the driver refused one of CUTLASS's tensor maps");
    }
    const auto blocks = static_cast<unsigned>(divide_up(spans_of(product) * product.parts, kTableThreads));
    kernels[0].launch({.grid = {blocks, 1, 1}, .threads = kTableThreads, .dependent = true}, &table, stream);
    kernels[1].launch(
        {.grid = launch.grid, .threads = gemm.threads, .shared_bytes = gemm.shared_bytes, .dependent = true},
        launch.params.data(), stream);
  }

  const LoadedGemm& loaded_;
  int sms_;
  planning::Summary summary_;
};

/// For the GPU's best target among those that the module has.
const LoadedGemm* find_gemm(const Module& in, const Device& device, Format format, DType out) {
  const FormatParts parts = parts_of(format);
  for (const hardware::Target& target : hardware::all_targets(device, {})) {
    const auto found = std::ranges::find_if(in.gemms, [&](const LoadedGemm& it) {
      return it.gemm.target == target.name && it.gemm.values == type_of(parts.values) &&
             it.gemm.scales == type_of(parts.scales) && it.gemm.out == type_of(out);
    });
    if (found != in.gemms.end()) return &*found;
  }
  return nullptr;
}

/// Few tiles leave most SMs idle, unless they share K out.
int parts_to_fill(const LinearProblem& problem, const Device& device) {
  constexpr std::int64_t kLeastDepth = 512;
  if (problem.grouping != Grouping::none) return 1;
  const std::int64_t tiles = divide_up(problem.m, kernels::kBandRows) * divide_up(problem.n, kernels::kBandRows);
  return parts_of_depth(problem.k, static_cast<int>(std::min(device.sms / tiles, problem.k / kLeastDepth)));
}

std::optional<Refusal> refuse_device(const LinearProblem& problem, const Device& device) {
  if (device.rehearsed_on.value_or(device.capability) != device.capability) {
    return Refusal{"left out of a rehearsal, since its images run only on their own chips", "none needed"};
  }
  // A chip that is not yet known lacks that feature too, and may still run its family's images.
  if (problem.weight.microscaled() && device.features.has(Feature::wgmma)) {
    return Refusal{fmt::format("{} lacks block_scaled_mma", device.name), "none needed"};
  }
  return std::nullopt;
}

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (auto refusal = refuse_device(problem, device)) return *std::move(refusal);
  if (auto refusal = refuse_staging(problem)) return *std::move(refusal);
  const auto lacking = [&](Refusal refusal) {
    if (device.features.has(Feature::wgmma)) refusal.remedy = "none needed: wgmma serves this GPU";
    return refusal;
  };
  if (const auto* refusal = std::get_if<Refusal>(&cutlass_module::installed())) return lacking(*refusal);
  const auto& from = std::get<Module>(cutlass_module::installed());
  const Format format = problem.weight.format();

  planning::Candidates<LinearCall> candidates;
  const auto add = [&](DType out, StagingChoice choice) {
    if (const LoadedGemm* gemm = find_gemm(from, device, format, out)) {
      candidates.push_back(std::make_shared<CutlassLinear>(problem, device, from, *gemm, choice));
    }
  };
  if (has_plain_output(problem)) add(problem.out.dtype, {.writes_out = true});
  if (candidates.empty()) {
    if (auto refusal = refuse_sums(problem)) return *std::move(refusal);
    add(DType::fp32, {});
  }
  if (const int parts = parts_to_fill(problem, device); parts > 1) add(DType::fp32, {.most_parts = parts});
  if (!candidates.empty()) return candidates;
  return lacking({fmt::format("its module, built for {}, has no {} kernel for this call on {}",
                              fmt::join(from.targets(), ", "), parts_of(format).name, device.name),
                  std::string(cutlass_module::kBuildRemedy)});
}

}  // namespace

LinearFamily cutlass_linear() {
  return {"cutlass", planning::Origin::in_module, {Feature::tma, Feature::dependent_launch}, offer};
}

}  // namespace warpfit::ops
