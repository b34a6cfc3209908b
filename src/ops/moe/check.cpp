#include "ops/moe/check.hpp"

#include <memory>

#include "ops/moe/sample.hpp"
#include "ops/sample/call_sample.hpp"

namespace warpfit::ops {
namespace {

class WholeLayer final : public planning::Candidate<MoeArgs> {
 public:
  [[nodiscard]] planning::Summary summary() const override { return {.config = "routing, and both products"}; }

  void launch(const MoeArgs& args, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream stream) const override {
    // A compiled product would start a check of its own inside this one.
    const Only built_in({"simt", "cpu"});
    moe(args, stream);
  }
};

class JudgedLayer : public MoeSample {
 public:
  static constexpr std::int64_t kCheckedProducts = std::int64_t{1} << 23;

  JudgedLayer(SampleMemory& memory, const MoeShape& shape, const Device& device)
      : MoeSample(memory, shape, device, kCheckedProducts) {}

  [[nodiscard]] std::optional<std::string> fault() const { return accuracy().fault("layer"); }
};

}  // namespace

planning::Request moe_check(const MoeShape& shape, const Device& device, const Toolchain& toolchain) {
  using planning::Origin;
  const auto offer = [](const Device& /*device*/) { return planning::Configurations{std::make_shared<WholeLayer>()}; };
  return {.op = "moe",
          .problem = in_words(shape),
          .contenders = {{"simt", Origin::built_in, {}, offer}, {"cpu", Origin::host, {}, offer}},
          .device = device,
          .toolchain = toolchain,
          .switches = planning::Switches::current(),
          .sample = [=](planning::SampleSize /*size*/, int ordinal, Stream stream) {
            return std::make_unique<CallSample<MoeArgs, JudgedLayer>>(ordinal, stream, shape, device);
          }};
}

}  // namespace warpfit::ops
