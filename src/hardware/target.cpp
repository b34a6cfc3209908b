#include "hardware/target.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "hardware/architecture.hpp"
#include "hardware/table.hpp"
#include "warpfit/error.hpp"

namespace warpfit::hardware {
namespace {

constexpr std::string_view kOldestCudasPtx = "8.0";
constexpr Version kFirstWithSpecificTargets{9, 0};
constexpr Version kFirstWithFamilyTargets{10, 0};
constexpr Version kFirstToolkitWithFamilyTargets{12, 9};

enum class Kind : std::uint8_t { plain, specific, family, ptx };

/// A target whose code runs on some GPU.
struct Option {
  const Architecture* row;
  Kind kind;

  [[nodiscard]] Target target() const {
    const std::string_view suffix = kind == Kind::specific ? "a" : (kind == Kind::family ? "f" : "");
    return {fmt::format("{}_{}{}{}", kind == Kind::ptx ? "compute" : "sm", row->capability.major, row->capability.minor,
                        suffix)};
  }
  [[nodiscard]] FeatureSet features() const {
    // FP8 mma.sync assembles wherever the conversions do. Whether it is native depends on the GPU.
    const FeatureSet plain =
        row->portable.has(Feature::fp8_convert) ? row->portable.with({Feature::fp8_mma}) : row->portable;
    return kind == Kind::specific || kind == Kind::family ? plain.with(row->specific) : plain;
  }
  [[nodiscard]] bool has(FeatureSet needs) const { return needs.without(features()).empty(); }
  [[nodiscard]] Version first_toolkit() const {
    return std::max(row->first_toolkit, kind == Kind::family ? kFirstToolkitWithFamilyTargets : kOldestCuda);
  }
  [[nodiscard]] bool known_to(Version nvrtc) const {
    return nvrtc >= first_toolkit() && (!row->dropped_in || nvrtc < *row->dropped_in);
  }
};

/// Best first: the chip's own targets, its family's, older plain ones, and PTX.
std::vector<Option> options_for(Version capability) {
  const Architecture* own = find_architecture(capability);
  std::vector<Option> options;
  const auto add_own = [&](const Architecture* row) {
    options.push_back({row, Kind::plain});
    if (row->capability >= kFirstWithSpecificTargets) options.push_back({row, Kind::specific});
    if (row->capability >= kFirstWithFamilyTargets) options.push_back({row, Kind::family});
  };
  if (own != nullptr) add_own(own);
  if (own != nullptr && own->same_chip) add_own(find_architecture(*own->same_chip));

  const std::span<const Architecture> rows = architectures();
  const auto lends_cubins = [&](const Architecture& row) {
    return row.capability.major == capability.major && row.capability < capability && !row.tegra &&
           (own == nullptr || !own->tegra);
  };
  // A family's first target is the one that is known to work on its later members.
  for (const Architecture& row : rows) {
    if (lends_cubins(row) && row.capability >= kFirstWithFamilyTargets) options.push_back({&row, Kind::family});
  }
  for (const Architecture& row : std::views::reverse(rows)) {
    if (lends_cubins(row)) options.push_back({&row, Kind::plain});
  }
  for (const Architecture& row : std::views::reverse(rows)) {
    if (row.capability <= capability && !row.tegra) options.push_back({&row, Kind::ptx});
  }
  return options;
}

/// A rehearsal takes the rehearsed chip's PTX, or the nearest that the stand-in runs. The stand-in's own cubins come
/// last, for a driver that is older than the compiler.
std::vector<Option> options_for(const Device& device) {
  if (!device.rehearsed_on || *device.rehearsed_on == device.capability) return options_for(device.capability);
  std::vector<Option> options = options_for(*device.rehearsed_on);
  std::erase_if(options, [](const Option& option) { return option.kind != Kind::plain && option.kind != Kind::ptx; });
  const auto rank = [&](const Option& option) {
    if (option.kind != Kind::ptx) return std::pair{2, 0};
    const auto age = static_cast<int>(option.row - architectures().data());
    return option.row->capability <= device.capability ? std::pair{0, -age} : std::pair{1, age};
  };
  std::ranges::stable_sort(options, {}, rank);
  return options;
}

/// What rules out all of our GPU code, whichever compiler there is.
std::optional<Refusal> refuse_outright(const Device& device, const Toolchain& toolchain) {
  if (device.is_cpu()) return Refusal{"the CPU does not run GPU kernels", "move the tensors to a GPU"};
  if (const Version oldest = architectures().front().capability; device.capability < oldest) {
    return Refusal{fmt::format("capability {} is older than warpfit's kernels support", to_string(device.capability)),
                   fmt::format("use a GPU of capability {} or later", to_string(oldest))};
  }
  if (toolchain.driver && *toolchain.driver < kOldestCuda) return old_driver_refusal(*toolchain.driver);
  return std::nullopt;
}

/// Says which part of the toolchain rules out every one of `options`.
Refusal blame_toolchain(const Device& device, Version nvrtc, Version driver, std::span<const Option> options) {
  const auto known = std::ranges::find_if(options, [&](const Option& option) { return option.known_to(nvrtc); });
  if (known != options.end()) {
    const bool is_ptx = known->kind == Kind::ptx;
    return {fmt::format("NVRTC {} writes {} that a CUDA {} driver cannot load", to_string(nvrtc),
                        is_ptx ? "PTX" : "cubins", to_string(driver)),
            fmt::format("update the driver to CUDA {}, or use NVRTC {}",
                        to_string(is_ptx ? nvrtc : Version{nvrtc.major, 0}), to_string(driver))};
  }
  const Option& earliest = *std::ranges::min_element(options, {}, &Option::first_toolkit);
  if (nvrtc < earliest.first_toolkit()) {
    return {fmt::format("NVRTC {} is too old to compile this kernel for capability {}", to_string(nvrtc),
                        to_string(device.capability)),
            fmt::format("install NVRTC {} or later", to_string(earliest.first_toolkit()))};
  }
  const int last_major = earliest.row->dropped_in.value_or(nvrtc).major - 1;
  return {fmt::format("NVRTC {} no longer compiles for capability {}", to_string(nvrtc), to_string(device.capability)),
          fmt::format("NVRTC {0} would be faster: pip install nvidia-cuda-nvrtc-cu{0}, and set WARPFIT_NVRTC to its "
                      "libnvrtc.so.{0}",
                      last_major)};
}

void replace_directive(std::string& ptx, std::string_view directive, std::string_view value) {
  const std::string start = fmt::format("\n{} ", directive);
  const std::size_t found = ptx.find(start);
  if (found == std::string::npos) throw Error(ErrorKind::runtime, fmt::format("the PTX has no {} line", directive));
  const std::size_t begin = found + start.size();
  ptx.replace(begin, ptx.find('\n', begin) - begin, value);
}

/// Pragmas are only hints, and the oldest PTX knows just one.
void drop_newer_pragmas(std::string& ptx) {
  for (std::size_t at = 0; (at = ptx.find(".pragma \"", at)) != std::string::npos;) {
    const std::size_t length = ptx.find(';', at) + 1 - at;
    if (ptx.compare(at, length, ".pragma \"nounroll\";") == 0) {
      at += length;
    } else {
      ptx.erase(at, length);
    }
  }
}

}  // namespace

std::variant<Target, Refusal> choose_target(const Device& device, const Toolchain& toolchain, FeatureSet needs) {
  if (auto refusal = refuse_outright(device, toolchain)) return *std::move(refusal);
  std::vector<Option> options = options_for(device);
  std::erase_if(options, [&](const Option& option) { return !option.has(needs); });
  if (const FeatureSet missing = needs.without(device.features); !missing.empty() || options.empty()) {
    const std::string names = fmt::to_string(fmt::join((missing.empty() ? needs : missing).names(), ", "));
    return Refusal{fmt::format("{} lacks {}", device.name, names), fmt::format("use a GPU that has {}", names)};
  }
  if (!toolchain.nvrtc) return missing_nvrtc_refusal("NVRTC, the run-time compiler, was not found");
  const Version nvrtc = *toolchain.nvrtc;
  for (const Option& option : options) {
    if (option.known_to(nvrtc) && driver_loads(toolchain, nvrtc, option.target())) return option.target();
  }
  return blame_toolchain(device, nvrtc, toolchain.driver.value_or(nvrtc), options);
}

std::vector<Target> all_targets(const Device& device, FeatureSet needs) {
  std::vector<Target> targets;
  for (const Option& option : options_for(device)) {
    if (option.has(needs)) targets.push_back(option.target());
  }
  return targets;
}

// A driver loads cubins from any compiler of its major version or older, but PTX only from one no newer than itself.
bool driver_loads(const Toolchain& toolchain, Version built_with, const Target& target) {
  if (!toolchain.driver) return true;
  return target.is_ptx() ? built_with <= *toolchain.driver : built_with.major <= toolchain.driver->major;
}

Device seen_through(const Target& target, Device device) {
  for (const Option& option : options_for(device)) {
    if (option.target() == target) device.features = device.features.within(option.features());
  }
  return device;
}

std::vector<Target> targets_that_run(const Device& device) {
  std::vector<Target> targets;
  for (const Option& option : options_for(device.capability)) {
    if (option.kind != Kind::ptx) targets.push_back(option.target());
  }
  return targets;
}

std::vector<Target> portable_targets(Version nvrtc) {
  std::vector<Target> targets;
  const Architecture* oldest = nullptr;
  for (const Architecture& row : architectures()) {
    const Option cubin{&row, Kind::plain};
    if (row.tegra || !cubin.known_to(nvrtc)) continue;
    if (oldest == nullptr) oldest = &row;
    if (oldest == &row || row.capability.minor == 0) targets.push_back(cubin.target());
  }
  if (oldest != nullptr) targets.push_back(Option{oldest, Kind::ptx}.target());
  return targets;
}

FeatureSet portable_features(const Target& target) {
  for (const Architecture& row : architectures()) {
    if (const Option cubin{&row, Kind::plain}; cubin.target() == target) return cubin.features();
  }
  return {};
}

// NVRTC 13 cannot write for Volta, and a CUDA 12 driver reads none of its output. Kernels that need no feature use only
// older instructions, and the driver checks that when it assembles them.
Target make_portable(std::string& ptx) {
  const Architecture* oldest = &architectures().front();
  drop_newer_pragmas(ptx);
  replace_directive(ptx, ".version", kOldestCudasPtx);
  replace_directive(ptx, ".target", Option{oldest, Kind::plain}.target().name);
  return Option{oldest, Kind::ptx}.target();
}

std::variant<Target, Refusal> choose_prebuilt(const Device& device, const Toolchain& toolchain,
                                              std::span<const Target> available, Version built_with) {
  if (auto refusal = refuse_outright(device, toolchain)) return *std::move(refusal);
  for (const Option& option : options_for(device)) {
    const bool loads = option.kind == Kind::ptx || driver_loads(toolchain, built_with, option.target());
    if (loads && std::ranges::find(available, option.target()) != available.end()) return option.target();
  }
  return Refusal{fmt::format("this build has no image for capability {}", to_string(device.capability)),
                 "rebuild warpfit"};
}

void throw_refusal(const Refusal& refusal) {
  throw Error(ErrorKind::unsupported, refusal.reason + "; " + refusal.remedy);
}

Refusal old_driver_refusal(Version driver) {
  return {fmt::format("the driver supports only CUDA {}", to_string(driver)),
          fmt::format("update the driver to one for CUDA {} or later", to_string(kOldestCuda))};
}

Refusal missing_nvrtc_refusal(std::string reason) {
  return {std::move(reason), "pip install nvidia-cuda-nvrtc, or set WARPFIT_NVRTC to the path of libnvrtc.so"};
}

}  // namespace warpfit::hardware
