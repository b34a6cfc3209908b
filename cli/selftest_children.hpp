#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/selftest.hpp"
#include "plan/ranking.hpp"
#include "plan/verdicts.hpp"

// The parts of selftest that start CUDA, each in a process of its own.
namespace warpfit::cli {

struct Subject {
  int ordinal = kHost;
  Device device;  ///< In a rehearsal, the rehearsed one.
  planning::Site site;
};

struct Survey {
  std::vector<Subject> subjects;      ///< One GPU of each model, or else the CPU.
  std::optional<std::string> no_gpu;  ///< Why.
};

[[nodiscard]] Survey survey_machine(const Selftest& selftest);

struct Check {
  std::shared_ptr<const planning::Request> request;
  planning::Option option;
  std::vector<std::string> hashes{};
  std::optional<planning::Verdict> verdict{};
};

/// Gives each check its verdict, in order, and calls `done` with its index. After a crash a new child goes on.
void run_checks(const Selftest& selftest, int ordinal, std::span<Check> checks,
                const std::function<void(std::size_t)>& done);

}  // namespace warpfit::cli
