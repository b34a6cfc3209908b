#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "warpfit/device.hpp"
#include "warpfit/error.hpp"
#include "warpfit/workspace.hpp"

// What every operation's plan object asks before it runs.
namespace warpfit::ops {

inline void check_device(const Device& planned, const Device& actual) {
  if (planned.rehearsed_on == actual.capability) return;
  if (planned.capability == actual.capability && planned.sms <= actual.sms) return;
  throw Error(ErrorKind::bad_value,
              fmt::format("the tensors are on {}; the plan expects {}", actual.name, planned.name));
}

inline void check_workspace(void* workspace, std::size_t bytes) {
  if (bytes == 0 || (workspace && reinterpret_cast<std::uintptr_t>(workspace) % kWorkspaceAlignment == 0)) return;
  throw Error(ErrorKind::bad_value,
              fmt::format("workspace is {}; expected {} bytes aligned to {}", workspace, bytes, kWorkspaceAlignment));
}

[[nodiscard]] inline std::optional<std::string> workspace_mismatch(std::size_t needed, std::size_t planned) {
  if (needed <= planned) return std::nullopt;
  return fmt::format("the arguments need a workspace of {} bytes; the plan has {}", needed, planned);
}

template <class Problem>
[[nodiscard]] std::string problem_mismatch(const Problem& given, const Problem& planned) {
  return fmt::format("the arguments are {}; the plan expects {}", in_words(given), in_words(planned));
}

}  // namespace warpfit::ops
