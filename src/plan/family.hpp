#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hardware/target.hpp"
#include "jit/kernel.hpp"
#include "jit/source.hpp"
#include "warpfit/device.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::planning {

/// How a module's kernel was built.
struct ModuleBuild {
  hardware::Target target;
  Version compiler;
};

struct Summary {
  std::string config;
  double estimated_us = 0;
  int shared_bytes = 0;
  int threads = 0;
  std::vector<std::string> notes{};  ///< Such as what is emulated.
  bool general = false;              ///< One of the family's few that together run any call, on any GPU of the target.
  bool never_run = false;  ///< No GPU has run its instructions, so it waits for `warpfit selftest` to pass it.
  std::optional<ModuleBuild> build{};
};

/// The part of a candidate that does not depend on the operation.
class Configuration {
 public:
  Configuration() = default;
  Configuration(const Configuration&) = delete;
  Configuration(Configuration&&) = delete;
  Configuration& operator=(const Configuration&) = delete;
  Configuration& operator=(Configuration&&) = delete;
  virtual ~Configuration() = default;

  [[nodiscard]] virtual Summary summary() const = 0;
  /// What must be compiled. `launch` receives the kernels in this order.
  [[nodiscard]] virtual std::vector<jit::Source> sources() const { return {}; }
  /// Loads what needs no compiler: a vendor's library, or built-in kernels, which follow those of `sources`.
  [[nodiscard]] virtual std::vector<jit::Kernel> load_prebuilt(int /*ordinal*/) const { return {}; }
  /// What `load_prebuilt` loads, if that is to be checked before it is trusted. Configurations with the same share a
  /// verdict. The bytes live as long as the process.
  [[nodiscard]] virtual std::vector<std::string_view> prebuilt_images() const { return {}; }
};

/// One configuration of a family. It serves every call that has its problem, whatever the row count.
template <class Call>
class Candidate : public Configuration {
 public:
  [[nodiscard]] virtual std::size_t workspace_bytes(const Call& /*call*/) const { return 0; }
  /// The call's context is current, and its output is not empty. An `unsupported` error, thrown before any tensor is
  /// written, hands the call to the next family.
  virtual void launch(const Call& call, std::span<const jit::Kernel> kernels, void* workspace, Stream stream) const = 0;
};

template <class Call>
using Candidates = std::vector<std::shared_ptr<const Candidate<Call>>>;

template <class Call>
using Offer = std::variant<Candidates<Call>, hardware::Refusal>;

/// Where a family's code comes from.
enum class Origin : std::uint8_t { compiled_at_run_time, built_in, vendor, host, in_module };

/// One way to run an operation.
template <class Problem, class Call>
struct Family {
  std::string_view name;
  Origin origin;
  FeatureSet needs;
  /// Asked only about devices that have `needs`.
  Offer<Call> (*offer)(const Problem& problem, const Device& device);
};

}  // namespace warpfit::planning
