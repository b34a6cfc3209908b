#pragma once

#include <fmt/format.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plan/planner.hpp"
#include "warpfit/error.hpp"

// An operation that only writes down which configuration ran.
namespace warpfit::testing {

struct ToyCall {
  std::string* ran = nullptr;
  int device = kHost;
};

enum class Flaw : std::uint8_t { none, does_not_load, declines, crashes, too_large };

class ToyCandidate final : public planning::Candidate<ToyCall> {
 public:
  ToyCandidate(int microseconds, Flaw flaw) : microseconds_(microseconds), flaw_(flaw) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {fmt::format("{} us", microseconds_), static_cast<double>(microseconds_),
            flaw_ == Flaw::too_large ? 1 << 20 : 0};
  }
  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int /*ordinal*/) const override {
    if (flaw_ == Flaw::does_not_load) throw Error(ErrorKind::runtime, "a bad image");
    return {};
  }
  void launch(const ToyCall& call, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream /*stream*/) const override {
    if (flaw_ == Flaw::declines) throw Error(ErrorKind::unsupported, "no algorithm");
    if (flaw_ == Flaw::crashes) throw Error(ErrorKind::runtime, "a bad stream");
    *call.ran = summary().config;
  }

 private:
  int microseconds_;
  Flaw flaw_;
};

using ToyFamily = planning::Family<int, ToyCall>;

/// It has two configurations, of which the second takes this long.
template <int Microseconds, Flaw Kind = Flaw::none>
ToyFamily toy_family(std::string_view name, planning::Origin origin = planning::Origin::host, FeatureSet needs = {}) {
  return {name, origin, needs, [](const int& problem, const Device&) -> planning::Offer<ToyCall> {
            if (problem < 0) return hardware::Refusal{"it is negative", "negate it"};
            return planning::Candidates<ToyCall>{std::make_shared<ToyCandidate>(Microseconds + 1, Kind),
                                                 std::make_shared<ToyCandidate>(Microseconds, Kind)};
          }};
}

class ToyPlanner : public planning::Planner<int, ToyCall> {
 public:
  explicit ToyPlanner(std::vector<ToyFamily> families, bool auxiliary = false)
      : Planner({.name = "toy",
                 .families = std::move(families),
                 .hash = [](const int& problem) { return planning::hash_words({problem}); },
                 .in_words = [](const int& problem) { return fmt::format("size {}", problem); },
                 .auxiliary = auxiliary}) {}

  /// The configuration that runs the problem on the host.
  std::string ran(int problem = 1) {
    std::string config;
    run(problem, Device::at(kHost), {&config}, nullptr);
    return config;
  }
};

}  // namespace warpfit::testing
