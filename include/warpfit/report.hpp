#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "warpfit/export.hpp"
#include "warpfit/plan.hpp"

namespace warpfit {

/// Calls that shared one decision.
struct ReportEntry {
  Decision decision;
  int ordinal = 0;      ///< The tensors' `Tensor::device`.
  std::string problem;  ///< Shapes, dtypes and options, in words.
  std::uint64_t calls = 0;
  std::string work{};  ///< The problem as JSON, for `warpfit tune --from` and `warpfit precompile --from`.
};

/// What has run in this process, in order of first use. It keeps the latest 4096 entries.
[[nodiscard]] WARPFIT_API std::vector<ReportEntry> report();
WARPFIT_API void reset_report();

/// While it lives, the calling thread plans among these families only. An inner one replaces an outer one.
/// `quantize` and `dequantize` always keep their general kernels.
class WARPFIT_API Only {
 public:
  explicit Only(const std::vector<std::string>& families);
  ~Only();
  Only(const Only&) = delete;
  Only(Only&&) = delete;
  Only& operator=(const Only&) = delete;
  Only& operator=(Only&&) = delete;

 private:
  std::uint32_t previous_;
};

}  // namespace warpfit
