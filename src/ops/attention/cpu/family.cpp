#include <memory>

#include "ops/attention/cpu/passes.hpp"
#include "ops/attention/families.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

class CpuAttention final : public AttentionCandidate {
 public:
  explicit CpuAttention(double estimated_us) : estimated_us_(estimated_us) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "Eigen in fp64, online softmax", .estimated_us = estimated_us_, .threads = 1};
  }

  void launch(const AttentionCall& call, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream /*stream*/) const override {
    (call.gradients ? cpu::differentiate : cpu::attend)(call);
  }

 private:
  double estimated_us_;
};

AttentionOffer offer(const AttentionProblem& problem, const Device& device) {
  const double estimate = planning::roofline_us(device, {.bytes = bytes_of(problem), .flops = flops_of(problem)});
  return planning::Candidates<AttentionCall>{std::make_shared<CpuAttention>(estimate)};
}

}  // namespace

AttentionFamily cpu_attention() { return {"cpu", planning::Origin::host, {}, offer}; }

}  // namespace warpfit::ops
