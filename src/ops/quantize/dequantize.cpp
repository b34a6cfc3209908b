#include <memory>

#include "ops/pointwise.hpp"
#include "ops/quantize/families.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

/// The same code serves a GPU and the CPU.
class Dequantize final : public QuantizeCandidate {
 public:
  Dequantize(const QuantizeProblem& problem, const Device& device)
      : estimated_us_(planning::roofline_us(device, {.bytes = problem.bytes(), .bandwidth_share = 0.5})),
        threads_(device.is_cpu() ? 1 : kernels::kPointwiseThreads) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "any layout", .estimated_us = estimated_us_, .threads = threads_};
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    if (ordinal == kHost) return {};
    return {convert_kernel(ordinal)};
  }

  void launch(const QuantizeCall& call, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream stream) const override {
    for (int index = 0; index < call.matrices; ++index) {
      const QuantizeCall one = call.matrix(index);
      convert(one.quantized, one.plain, one.device, stream);
    }
  }

 private:
  double estimated_us_;
  int threads_;
};

QuantizeOffer offer(const QuantizeProblem& problem, const Device& device) {
  return planning::Candidates<QuantizeCall>{std::make_shared<Dequantize>(problem, device)};
}

}  // namespace

QuantizeFamily simt_dequantize() { return {"simt", planning::Origin::built_in, {}, offer}; }
QuantizeFamily cpu_dequantize() { return {"cpu", planning::Origin::host, {}, offer}; }

}  // namespace warpfit::ops
