#pragma once

#include "hardware/driver.hpp"
#include "hardware/fake_driver.hpp"
#include "jit/sources.hpp"
#include "plan/toy.hpp"

// The toy operation on the fake driver, with kernels that are really compiled.
namespace warpfit::testing {

/// Its kernel differs with its time. It also launches `helpers` others, which every configuration shares.
class CompiledToy final : public planning::Candidate<ToyCall> {
 public:
  CompiledToy(int microseconds, bool never_run, int helpers)
      : microseconds_(microseconds), never_run_(never_run), helpers_(helpers) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = fmt::format("{} us", microseconds_),
            .estimated_us = static_cast<double>(microseconds_),
            .never_run = never_run_};
  }
  [[nodiscard]] std::vector<jit::Source> sources() const override {
    std::vector<jit::Source> sources{kernel_doing(fmt::format("*out = {};", microseconds_))};
    sources.front().instructions = {"st.global"};
    for (int i = 0; i < helpers_; ++i) sources.push_back(kernel_doing(fmt::format("out[1] = {};", i)));
    return sources;
  }
  void launch(const ToyCall& call, std::span<const jit::Kernel> kernels, void* /*workspace*/,
              Stream stream) const override {
    bool computed = true;
    for (const jit::Kernel& kernel : kernels) {
      kernel.launch({.threads = 32}, &call, stream);
      computed = computed && fake_driver().launches.back().computed;
    }
    *call.ran = computed ? summary().config : "nothing";
  }

 private:
  int microseconds_;
  bool never_run_;
  int helpers_;
};

/// A problem is the number of helpers.
template <int Microseconds, bool NeverRun = false>
ToyFamily compiled_toy_family(std::string_view name) {
  return {name, planning::Origin::compiled_at_run_time, {}, [](const int& problem, const Device&) {
            return planning::Offer<ToyCall>(
                planning::Candidates<ToyCall>{std::make_shared<CompiledToy>(Microseconds, NeverRun, problem),
                                              std::make_shared<CompiledToy>(Microseconds + 1, NeverRun, problem)});
          }};
}

class ToySample final : public planning::Sample {
 public:
  explicit ToySample(Stream stream) : stream_(stream) {}

  [[nodiscard]] std::optional<std::string> fault_of(const planning::Configuration& configuration,
                                                    std::span<const jit::Kernel> kernels) override {
    if (fake_driver().memory_is_full) throw Error(ErrorKind::runtime, "allocating failed: out of memory");
    launch(configuration, kernels, 0);
    hardware::check(hardware::driver().cuStreamSynchronize(stream_), "running");
    return ran_ == configuration.summary().config ? std::nullopt : std::optional("it wrote " + ran_);
  }
  [[nodiscard]] int turns() const override { return 1; }
  void launch(const planning::Configuration& configuration, std::span<const jit::Kernel> kernels,
              int /*turn*/) override {
    dynamic_cast<const planning::Candidate<ToyCall>&>(configuration).launch({&ran_}, kernels, nullptr, stream_);
  }

 private:
  Stream stream_;
  std::string ran_;
};

inline const FakeGpu kToyGpu{"Toy", {8, 6}, 28};

/// `first` is followed by the built-in "90 us".
inline planning::Request toy_request(const Device& device, int helpers = 0,
                                     const ToyFamily& first = compiled_toy_family<10>("mma")) {
  planning::Request request = ToyPlanner({first, toy_family<90>("simt", planning::Origin::built_in)})
                                  .request(helpers, device, Toolchain::installed());
  request.sample = [](planning::SampleSize, int, Stream stream) { return std::make_unique<ToySample>(stream); };
  return request;
}

/// The configuration that runs.
inline std::string run_toy(planning::Request request, int ordinal = 0) {
  std::string ran;
  planning::Plan::best(std::move(request))->run(ToyCall{&ran, ordinal}, {}, nullptr);
  return ran;
}

inline std::string run_toy(int ordinal = 0) { return run_toy(toy_request(Device::at(ordinal)), ordinal); }

inline std::string last_explanation() { return report().back().decision.explanation(); }

}  // namespace warpfit::testing
