#pragma once

#include <optional>
#include <span>
#include <string>

#include "plan/ranking.hpp"
#include "plan/verdicts.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {

/// A kernel faulted. The CUDA context is lost, so no other kernel can take over.
class Crash : public Error {
 public:
  explicit Crash(const std::string& message) : Error(ErrorKind::runtime, message) {}
};

/// Runs the kernels on the request's small sample, on a stream of its own, and records nothing. It waits for no other
/// work and leaves a graph capture intact. A GPU's context must be current.
[[nodiscard]] Verdict probe(const Request& request, const Option& option, std::span<const jit::Kernel> kernels,
                            int ordinal);

/// What an error in loading or running a kernel says about it, if the context survived.
[[nodiscard]] Verdict verdict_from(const std::exception& error);

struct CheckedKernels {
  std::vector<jit::Kernel> kernels;
  std::optional<std::string> why_unchecked;  ///< If a probe was due and could not be made.
};

/// Loads the option's kernels, and probes compiled or bundled images that have no verdict yet. Throws `Error` if they
/// fail now or have failed before.
[[nodiscard]] CheckedKernels load_checked(const Request& request, const Option& option, int ordinal);

}  // namespace warpfit::planning
