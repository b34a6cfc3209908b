#include "ops/linear/cutlass/module.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "hardware/environment.hpp"
#include "hardware/library.hpp"
#include "hardware/once.hpp"
#include "jit/bundle.hpp"
#include "jit/files.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::cutlass_module {
namespace {

namespace fs = std::filesystem;
using hardware::Refusal;

constexpr std::string_view kFileName = "libwarpfit-cutlass.so";

std::variant<Module, Refusal> open(const fs::path& path) {
  const auto unusable = [&](std::string_view why) {
    return Refusal{fmt::format("the cutlass module {} cannot be used: {}", path.string(), why),
                   "build it again with this version's scripts/cutlass, or correct WARPFIT_CUTLASS"};
  };
  const auto opened = hardware::Library::open(path);
  if (const auto* refusal = std::get_if<Refusal>(&opened)) return unusable(refusal->reason);
  const Contents* (*contents_of)() = nullptr;
  try {
    std::get<hardware::Library>(opened).bind(contents_of, kContentsSymbol);
  } catch (const Error&) {
    return unusable("it is another library");
  }
  const Contents& contents = *contents_of();
  if (contents.interface != kInterface) return unusable("it was built for another version of warpfit");
  Module loaded{path, {contents.cuda_major, contents.cuda_minor}, contents.cutlass_version};
  for (const Gemm& gemm : std::span(contents.gemms, contents.gemm_count)) {
    loaded.gemms.push_back({gemm, std::string(gemm.image, gemm.image_bytes)});
  }
  return loaded;
}

std::variant<Module, Refusal> find(const std::string& named) {
  if (named == "off") return Refusal{"WARPFIT_CUTLASS turns its module off", "unset that variable"};
  if (named.empty()) {
    const fs::path beside = jit::installed_file(kFileName);
    if (beside.empty()) return Refusal{"its module is not installed", std::string(kBuildRemedy)};
    return open(beside);
  }
  // The loader would search its own path for a bare name.
  std::error_code ignored;
  const fs::path path = fs::absolute(jit::with_home_expanded(named), ignored);
  return open(fs::is_directory(path, ignored) ? path / kFileName : path);
}

}  // namespace

std::vector<std::string> Module::targets() const {
  std::vector<std::string> names;
  for (const LoadedGemm& each : gemms) {
    if (std::ranges::count(names, each.gemm.target) == 0) names.emplace_back(each.gemm.target);
  }
  return names;
}

const std::variant<Module, Refusal>& installed() {
  static auto& by_name = *new hardware::OncePerKey<std::string, std::variant<Module, Refusal>>;
  const std::string named = hardware::environment_variable("WARPFIT_CUTLASS");
  return by_name.get(named, [&] { return find(named); });
}

}  // namespace warpfit::ops::cutlass_module
