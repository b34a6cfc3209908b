#pragma once

#include <fmt/format.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hardware/fake_timing.hpp"
#include "hardware/process.hpp"
#include "hardware/venue.hpp"
#include "plan/planner.hpp"

// An operation whose candidates take the time that a test gives them, on the fake driver's clock.
namespace warpfit::testing {

enum class Defect : std::uint8_t { none, wrong, does_not_load, fails_in_a_graph };

struct RacerSpec {
  std::string config;
  double estimated_us = 0;
  double us = 0;
  Defect fault = Defect::none;
  std::string code{};  ///< The body of a kernel to compile.
};

struct RaceCall {
  std::string* ran = nullptr;
  int device = 0;
};

/// What the families offer, and what became of it.
struct Field {
  std::vector<RacerSpec> ours;      ///< As "simt", which needs no compiler.
  std::vector<RacerSpec> compiled;  ///< As "mma".
  std::vector<RacerSpec> vendors;
  bool sample_fits = true;
  int samples = 0;  ///< Of the full size.
  std::map<std::string, std::vector<int>> turns;
};

inline Field& field() {
  static Field instance;
  return instance;
}

class Racer final : public planning::Candidate<RaceCall> {
 public:
  explicit Racer(RacerSpec given) : spec(std::move(given)) {}

  [[nodiscard]] planning::Summary summary() const override { return {spec.config, spec.estimated_us}; }
  [[nodiscard]] std::vector<jit::Source> sources() const override {
    if (spec.code.empty()) return {};
    return {{"racer", "extern \"C\" __global__ void racer(int* out) {" + spec.code + "}"}};
  }
  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int /*ordinal*/) const override {
    if (spec.fault == Defect::does_not_load) throw Error(ErrorKind::runtime, "it is not installed");
    return {};
  }
  void launch(const RaceCall& call, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream /*stream*/) const override {
    *call.ran = spec.config;
  }

  RacerSpec spec;
};

class RaceSample final : public planning::Sample {
 public:
  [[nodiscard]] std::optional<std::string> fault_of(const planning::Configuration& configuration,
                                                    std::span<const jit::Kernel> /*kernels*/) override {
    if (dynamic_cast<const Racer&>(configuration).spec.fault == Defect::wrong) return "all of it";
    return std::nullopt;
  }
  [[nodiscard]] int turns() const override { return 3; }
  void launch(const planning::Configuration& configuration, std::span<const jit::Kernel> /*kernels*/,
              int turn) override {
    const RacerSpec& spec = dynamic_cast<const Racer&>(configuration).spec;
    if (spec.fault == Defect::fails_in_a_graph) throw Error(ErrorKind::runtime, "it cannot be captured");
    field().turns[spec.config].push_back(turn);
    timing_.clock_us += spec.us;
  }

 private:
  FakeTiming& timing_ = fake_timing();
};

class RacePlanner : public planning::Planner<int, RaceCall> {
 public:
  RacePlanner()
      : Planner({.name = "race",
                 .families = {{"mma", planning::Origin::compiled_at_run_time, {}, offer<&Field::compiled>},
                              {"simt", planning::Origin::built_in, {}, offer<&Field::ours>},
                              {"cublaslt", planning::Origin::vendor, {}, offer<&Field::vendors>}},
                 .hash = [](const int& size) { return planning::hash_words({size}); },
                 .in_words = [](const int& size) { return fmt::format("size {}", size); },
                 .work = [](const int& size) { return fmt::format(R"({{"op": "race", "size": {}}})", size); },
                 .sample = make_sample}) {}

  /// The configuration that runs the problem on the first GPU.
  std::string ran(int size = 1, Stream stream = nullptr) {
    std::string config;
    run(size, hardware::device_for(0), {&config}, stream);
    return config;
  }

  [[nodiscard]] planning::Request request_on(const Device& device, int size = 1) const {
    return request(size, device, Toolchain::installed());
  }

 private:
  template <std::vector<RacerSpec> Field::* Specs>
  static planning::Offer<RaceCall> offer(const int& /*size*/, const Device& /*device*/) {
    planning::Candidates<RaceCall> candidates;
    for (const RacerSpec& spec : field().*Specs) candidates.push_back(std::make_shared<Racer>(spec));
    if (candidates.empty()) return hardware::Refusal{"it has nothing", "none needed"};
    return candidates;
  }

  static std::unique_ptr<planning::Sample> make_sample(const int& /*size*/, planning::SampleSize size, int /*ordinal*/,
                                                       Stream /*stream*/) {
    if (size == planning::SampleSize::full) ++field().samples;
    if (!field().sample_fits) throw Error(ErrorKind::runtime, "out of memory");
    return std::make_unique<RaceSample>();
  }
};

/// Runs `body` in a new process with a fake T4 and an empty cache folder. Untuned, the vendor goes first there; it is
/// slower than "quick", which the estimates put second of ours.
inline void on_a_fake_t4(const std::function<void(const std::filesystem::path& cache)>& body) {
  in_fresh_process([&] {
    const ScratchFolder cache;
    set_variable("WARPFIT_CACHE_DIR", cache.path());
    for (const char* name : {"WARPFIT_TUNING", "WARPFIT_AS", "WARPFIT_DISABLE"}) set_variable(name, "");
    use_fake_driver({{"Tesla T4", {7, 5}, 40, 65536}});
    field().ours = {{"favoured", 10, 12}, {"quick", 11, 8}, {"slow", 12, 40}};
    field().vendors = {{"vendor", 10, 9}};
    body(cache.path());
  });
}

}  // namespace warpfit::testing
