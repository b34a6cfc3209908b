#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plan/ranking.hpp"
#include "warpfit/device.hpp"

// WORK: the calls that `tune` and `precompile` are asked about, in a form that needs no knowledge of the operations.
namespace warpfit::ops {

enum class Sizes : std::uint8_t {
  given,   ///< The call as it was described.
  others,  ///< Also a spread of the sizes that change from call to call, such as the row count.
};

/// One call, on no GPU in particular. It gives several requests where the problem depends on the GPU in a way that the
/// description leaves open.
using Job = std::function<std::vector<planning::Request>(const Device&, const Toolchain&, Sizes)>;

/// Each problem once, in the order of the jobs.
[[nodiscard]] std::vector<planning::Request> requests_for(std::span<const Job> jobs, const Device& device,
                                                          const Toolchain& toolchain, Sizes sizes = Sizes::given);

/// The job that a `Request::work` describes. Throws `Error` if it is none.
[[nodiscard]] Job job_in_work(const std::string& work);

inline constexpr int kReportVersion = 1;

/// The entries of a saved report. Throws `Error`, naming the file and the entry, if it is not one.
[[nodiscard]] std::vector<Job> jobs_in_report(const std::filesystem::path& path);

}  // namespace warpfit::ops
