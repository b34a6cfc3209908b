#include "ops/linear/rotation.hpp"

#include <algorithm>
#include <utility>

#include "ops/linear/wgmma/gemm.hpp"
#include "ops/rotary/problem.hpp"
#include "ops/row_slices.hpp"

namespace warpfit::ops {
namespace {

using Pass = std::shared_ptr<const planning::Candidate<RotaryCall>>;

RotaryCall pass_of(const LinearCall& call) {
  const RotationCall& rotation = *call.rotation;
  const std::int64_t head_size = 2 * rotation.cos.columns;
  const Matrix& out = call.out;
  const Tensor heads{out.data,
                     out.dtype,
                     call.device,
                     3,
                     {out.rows, rotation.columns / head_size, head_size},
                     {out.row_stride, head_size * out.column_stride, out.column_stride}};
  return call_of({.x = heads,
                  .out = heads,
                  .cos = tensor_of(rotation.cos, call.device),
                  .sin = tensor_of(rotation.sin, call.device)});
}

/// The pass's kernel is the first if it is compiled and the last if it is built in, so the product's stay together.
class ThenRotated final : public LinearCandidate {
 public:
  ThenRotated(std::shared_ptr<const LinearCandidate> product, Pass pass, planning::Origin origin)
      : product_(std::move(product)),
        pass_(std::move(pass)),
        compiled_(origin == planning::Origin::compiled_at_run_time ? 1 : 0),
        built_in_(origin == planning::Origin::built_in ? 1 : 0) {}

  [[nodiscard]] planning::Summary summary() const override {
    planning::Summary summary = product_->summary();
    summary.config += built_in_ > 0 ? ", then rotated in any layout" : ", then rotated";
    summary.estimated_us += pass_->summary().estimated_us;
    return summary;
  }

  [[nodiscard]] std::vector<jit::Source> sources() const override {
    std::vector<jit::Source> sources = pass_->sources();
    std::ranges::copy(product_->sources(), std::back_inserter(sources));
    return sources;
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    std::vector<jit::Kernel> kernels = product_->load_prebuilt(ordinal);
    std::ranges::copy(pass_->load_prebuilt(ordinal), std::back_inserter(kernels));
    return kernels;
  }

  [[nodiscard]] std::vector<std::string_view> prebuilt_images() const override { return product_->prebuilt_images(); }

  [[nodiscard]] std::size_t workspace_bytes(const LinearCall& call) const override {
    return product_->workspace_bytes(call);
  }

  void launch(const LinearCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const override {
    product_->launch(call, kernels.subspan(compiled_, kernels.size() - compiled_ - built_in_), workspace, stream);
    pass_->launch(pass_of(call), compiled_ > 0 ? kernels.first(1) : kernels.last(built_in_), nullptr, stream);
  }

 private:
  std::shared_ptr<const LinearCandidate> product_;
  Pass pass_;
  std::size_t compiled_;
  std::size_t built_in_;
};

/// Null if code of that origin cannot do it.
Pass pass_from(planning::Origin origin, const LinearProblem& problem, const Device& device) {
  const RotationProblem& rotation = *problem.rotation;
  const auto families = rotary_families();
  const auto offer = std::ranges::find(families, origin, [](const auto& it) { return it.origin; })
                         ->offer({.tokens = problem.m,
                                  .heads = rotation.columns / rotation.head_size,
                                  .head_size = rotation.head_size,
                                  .pairs = rotation.head_size / 2,
                                  .values = problem.out,
                                  .angles = rotation.angles},
                                 device);
  const auto* candidates = std::get_if<planning::Candidates<RotaryCall>>(&offer);
  return candidates != nullptr ? candidates->front() : nullptr;
}

}  // namespace

LinearOffer offer_rotated(const LinearFamily& family, const LinearProblem& problem, const Device& device) {
  using planning::Origin;
  LinearProblem plain = problem;
  plain.rotation.reset();
  LinearOffer offer = family.offer(plain, device);
  const auto* products = std::get_if<planning::Candidates<LinearCall>>(&offer);
  if (products == nullptr) return offer;

  const Origin anywhere = family.origin == Origin::host ? Origin::host : Origin::built_in;
  const Pass general = pass_from(anywhere, problem, device);
  const Pass quick =
      family.origin == Origin::compiled_at_run_time ? pass_from(family.origin, problem, device) : nullptr;
  planning::Candidates<LinearCall> candidates;
  if (family.name == wgmma_linear().name) wgmma::add_persistent_candidates(problem, device, candidates);
  for (const auto& product : *products) {
    if (quick) candidates.push_back(std::make_shared<ThenRotated>(product, quick, family.origin));
    // With no compiler, a bundle's general images must still serve.
    if (!quick || product->summary().general) {
      candidates.push_back(std::make_shared<ThenRotated>(product, general, anywhere));
    }
  }
  return candidates;
}

}  // namespace warpfit::ops
