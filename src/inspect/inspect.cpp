#include "inspect/inspect.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "hardware/architecture.hpp"
#include "hardware/driver.hpp"
#include "hardware/version_json.hpp"
#include "inspect/verdict.hpp"
#include "warpfit/error.hpp"

namespace warpfit {
namespace inspecting {
namespace {

using Paths = std::span<const std::filesystem::path>;

InspectOptions with_defaults(InspectOptions options) {
  if (!options.driver) options.driver = hardware::driver_version();
  if (!options.progress) options.progress = InspectOptions().progress;
  if (options.gpus.empty()) {
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
      const Device& gpu = Device::at(ordinal);
      if (std::ranges::count(options.gpus, gpu.name, &Device::name) == 0) options.gpus.push_back(gpu);
    }
  }
  if (options.gpus.empty() || std::ranges::any_of(options.gpus, &Device::is_cpu)) {
    throw Error(ErrorKind::bad_value, fmt::format("{}; name a GPU, such as --gpu h100, or --gpu all",
                                                  options.gpus.empty() ? "this machine has no GPU to inspect for"
                                                                       : "the CPU runs no CUDA code"));
  }
  return options;
}

/// Keeps the module of median size from each set of targets: the smallest may hold no kernel.
Binary sample_of(const Binary& binary) {
  std::map<std::set<hardware::BinaryTarget>, std::vector<const Module*>> groups;
  for (const Module& module : binary.modules) {
    std::set<hardware::BinaryTarget> targets;
    for (const Image& image : module.images) targets.insert(image.target);
    groups[targets].push_back(&module);
  }
  Binary sample{binary.path, {}, binary.expansion};
  for (auto& [targets, modules] : groups) {
    std::ranges::stable_sort(modules, {}, [](const Module* module) { return module->images.front().size; });
    sample.modules.push_back(*modules[modules.size() / 2]);
  }
  return sample;
}

Inspection inspect_all(Paths paths, const InspectOptions& options, bool samples_only) {
  Inspection inspection{.driver = options.driver};
  for (const Device& gpu : options.gpus) inspection.verdicts.push_back({.gpu = gpu});
  const auto visit = [&](const Binary& binary) {
    const Survey found = samples_only ? survey(sample_of(binary), options) : survey(binary, options);
    // Linking with nvcc leaves a module with no code, for its default target, in any program.
    if (found.fates.empty()) return;
    for (std::size_t gpu = 0; gpu < options.gpus.size(); ++gpu) {
      inspection.verdicts[gpu].files.push_back(judge_file(binary, found.tallies[gpu], options.gpus[gpu], options));
    }
  };
  walk(paths, {visit, options.progress});
  if (inspection.verdicts.front().files.empty()) inspection.verdicts.clear();
  std::ranges::for_each(inspection.verdicts, judge_overall);
  return inspection;
}

}  // namespace

std::vector<Device> gpus_named(std::span<const std::string> names) {
  std::vector<Device> gpus;
  for (std::string name : names) {
    name.erase(name.find_last_not_of(" \t\r\n") + 1).erase(0, name.find_first_not_of(" \t"));
    if (strcasecmp(name.c_str(), "all") != 0) {
      gpus.push_back(Device::named(name));
      continue;
    }
    for (const Device& gpu : Device::catalogue()) {
      if (std::ranges::count(gpus, gpu.capability, &Device::capability) == 0) gpus.push_back(gpu);
    }
  }
  return gpus;
}

std::vector<Listing> list_images(Paths paths, const std::function<void(std::string_view)>& progress) {
  std::vector<Listing> listings;
  const auto visit = [&](const Binary& binary) {
    Listing& listing = listings.emplace_back(Listing{binary.path});
    for (const Module& module : binary.modules) {
      for (const Image& image : module.images)
        ++(module.embedded ? listing.embedded : listing.registered)[image.target];
    }
  };
  walk(paths, {visit, progress});
  return listings;
}

Inspection inspect_samples(Paths paths, const InspectOptions& options) {
  return inspect_all(paths, with_defaults(options), true);
}

void throw_no_cuda_code(Paths paths) {
  throw Error(ErrorKind::bad_value,
              fmt::format("no CUDA code was found in {}{}; expected a Linux wheel, library, archive or object with "
                          "kernels in it, a cubin, a fatbin, PTX, or a folder of those",
                          paths.empty() ? "an empty list of paths" : paths.front().string(),
                          paths.size() > 1 ? " or the other paths" : ""));
}

}  // namespace inspecting

std::string_view name_of(Compatibility verdict) {
  constexpr auto kNames = std::to_array<std::string_view>({"runs", "jit", "uncertain", "partial", "stub", "fails"});
  return kNames.at(static_cast<std::size_t>(verdict));
}

Inspection inspect(std::span<const std::filesystem::path> paths, const InspectOptions& options) {
  Inspection inspection = inspecting::inspect_all(paths, inspecting::with_defaults(options), false);
  if (inspection.verdicts.empty()) inspecting::throw_no_cuda_code(paths);
  return inspection;
}

std::string Inspection::json() const {
  using Json = nlohmann::ordered_json;
  Json answer{{"driver", hardware::version_json(driver)}, {"verdicts", Json::array()}};
  for (const GpuVerdict& overall : verdicts) {
    Json files = Json::array();
    for (const FileVerdict& file : overall.files) {
      files.push_back({{"path", file.path},
                       {"verdict", name_of(file.verdict)},
                       {"reason", file.reason},
                       {"remedy", file.remedy},
                       {"images", file.images},
                       {"kernels", file.kernels},
                       {"total", file.total},
                       {"stubbed", file.stubbed},
                       {"missing", file.missing}});
    }
    answer["verdicts"].push_back({{"gpu", overall.gpu.name},
                                  {"capability", hardware::to_string(overall.gpu.capability)},
                                  {"verdict", name_of(overall.verdict)},
                                  {"reason", overall.reason},
                                  {"remedy", overall.remedy},
                                  {"files", std::move(files)}});
  }
  // Paths and symbols need not be UTF-8.
  return answer.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace warpfit
