#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/ranking.hpp"
#include "plan/verdicts.hpp"

// An option's machine code, and what is on record about it.
namespace warpfit::planning {

/// Such as "linear on mma (128x128x32) for sm_75".
[[nodiscard]] std::string kernel_in_words(const Request& request, const Option& option);

/// Compiles the images or reads them, with no GPU, and gives the hashes that verdicts go by. Empty for a vendor's
/// library and the CPU. Throws `Error` if an image is not to be had.
[[nodiscard]] std::vector<std::string> fetch_images(const Request& request, const Option& option);

/// What `Configuration::launch` takes, with no check of what they compute.
[[nodiscard]] std::vector<jit::Kernel> load_kernels(const Option& option, int ordinal);

/// The verdict on the request's GPU. It compiles nothing, so an image that is not in the cache has none.
[[nodiscard]] std::optional<Verdict> verdict_on(const Request& request, const Option& option);

/// Whether the installed compiler's images of a compiled option are in the cache folder.
[[nodiscard]] bool is_cached(const Option& option);

/// Whether the request's compiler is this machine's, and not one that `explain` is asked about.
[[nodiscard]] bool has_installed_compiler(const Request& request);

}  // namespace warpfit::planning
