#include <memory>

#include "ops/quantize/families.hpp"
#include "ops/quantize/params.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

constexpr kernels::Lane kAlone{0, 1};

void quantize_blocks(const kernels::QuantizeParams& params) {
  for (std::int64_t index = 0; index < params.blocks; ++index) {
    const kernels::Block block = kernels::block_at(params, index);
    kernels::write_block(params, block, kAlone, kernels::amax_of(params, block, kAlone));
  }
}

void quantize_microblocks(const kernels::QuantizeParams& params) {
  float global_scale = 1;
  if (params.global_scale.data != nullptr) {
    global_scale = kernels::global_scale_for(kernels::amax_of(params, kernels::whole_matrix(params), kAlone));
    kernels::write(params.global_scale.data, global_scale);
  }
  kernels::with_microblock(params.codes.type, params.scales.type, [&]<class Values>(const Values& /*block*/) {
    for (std::int64_t index = 0; index < params.blocks; ++index) {
      kernels::write_microblock<Values>(params, kernels::block_at(params, index), global_scale);
    }
  });
}

class CpuQuantize final : public QuantizeCandidate {
 public:
  explicit CpuQuantize(double estimated_us) : estimated_us_(estimated_us) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "any layout", .estimated_us = estimated_us_, .threads = 1};
  }

  void launch(const QuantizeCall& call, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream /*stream*/) const override {
    const auto quantize = is_microscaled(call.quantized.scaling) ? quantize_microblocks : quantize_blocks;
    for (int index = 0; index < call.matrices; ++index) quantize(quantize_params(call.matrix(index)));
  }

 private:
  double estimated_us_;
};

QuantizeOffer offer(const QuantizeProblem& problem, const Device& device) {
  const double estimate = planning::roofline_us(device, {.bytes = problem.bytes()});
  return planning::Candidates<QuantizeCall>{std::make_shared<CpuQuantize>(estimate)};
}

}  // namespace

QuantizeFamily cpu_quantize() { return {"cpu", planning::Origin::host, {}, offer}; }

}  // namespace warpfit::ops
