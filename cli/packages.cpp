#include "cli/packages.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include "cli/progress.hpp"
#include "inspect/inspect.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> entries_of(const fs::path& folder) {
  std::set<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.insert(entry->path());
  }
  return entries;
}

/// The installed command is told its Python's folders. Any other takes those of the active environment.
std::set<fs::path> package_folders() {
  std::set<fs::path> folders;
  const auto add = [&](const fs::path& folder) {
    std::error_code missing;
    if (const fs::path real = fs::canonical(folder, missing); !missing) folders.insert(real);
  };
  if (const char* named = std::getenv("WARPFIT_SITE_PACKAGES")) {
    std::istringstream list(named);
    for (std::string folder; std::getline(list, folder, ':');) add(folder);
    return folders;
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* root = std::getenv(variable);
    if (root == nullptr || *root == '\0' || !folders.empty()) continue;
    for (const fs::path& python : entries_of(fs::path(root) / "lib")) add(python / "site-packages");
  }
  return folders;
}

/// The files of a package that could be loaded at run time, from its installer's record.
std::vector<fs::path> binaries_of(const fs::path& metadata) {
  std::vector<fs::path> files;
  std::ifstream record(metadata / "RECORD");
  for (std::string line; std::getline(record, line);) {
    // A line is path,hash,size, and a path with a comma in it is quoted.
    line.resize(std::min(line.size(), line.rfind(',', line.rfind(',') - 1)));
    std::erase(line, '"');
    const fs::path file = metadata.parent_path() / line;
    const std::string extension = file.extension();
    const bool is_binary = extension == ".so" || extension == ".cubin" || extension == ".fatbin" ||
                           extension == ".ptx" || file.filename().string().find(".so.") != std::string::npos;
    if (std::error_code missing; is_binary && fs::is_regular_file(file, missing)) files.push_back(file);
  }
  return files;
}

/// Libraries that choose kernels by architecture hold some for other GPUs, so only a whole file counts against them.
Json verdict_on(const std::string& package, const GpuVerdict& overall, Packages& packages) {
  std::vector<std::string> failing;
  for (const FileVerdict& file : overall.files) {
    if (file.verdict != Compatibility::fails) continue;
    failing.push_back(file.path);
    if (failing.size() > 1) continue;
    packages.problems.push_back(
        {fmt::format("{} has code that does not load on {}: {} holds {}", package, overall.gpu.name, file.path,
                     fmt::join(file.images, ", ")),
         fmt::format("install another build, or {}; `warpfit inspect` on that file says more", file.remedy)});
  }
  return {{"gpu", overall.gpu.name}, {"loads", failing.empty()}, {"failing", failing}};
}

void examine_package(const fs::path& metadata, const InspectOptions& options, Packages& packages) {
  const std::string name = metadata.stem();
  std::vector<fs::path> files;
  std::set<std::string> images;
  for (const auto& [path, registered, embedded] : inspecting::list_images(binaries_of(metadata), options.progress)) {
    files.emplace_back(path);
    for (const auto* counts : {&registered, &embedded}) {
      for (const auto& [target, count] : *counts) images.insert(target.name());
    }
  }
  if (files.empty()) return;
  Json verdicts = Json::array();
  if (gpu_count() > 0) {
    for (const GpuVerdict& overall : inspecting::inspect_samples(files, options).verdicts) {
      verdicts.push_back(verdict_on(name, overall, packages));
    }
  }
  packages.details.push_back({{"name", name}, {"images", images}, {"gpus", verdicts}});
  packages.words += (packages.words.empty() ? "" : ", ") + name;
}

}  // namespace

Packages examine_packages() {
  Packages packages;
  Progress progress;
  const InspectOptions options{
      .most_kernels = 0, .progress = [&](std::string_view what) { progress.show(fmt::format("reading {}", what)); }};
  const std::set<fs::path> folders = package_folders();
  for (const fs::path& folder : folders) {
    for (const fs::path& entry : entries_of(folder)) {
      try {
        if (entry.extension() == ".dist-info") examine_package(entry, options, packages);
      } catch (const Error& error) {
        packages.problems.push_back({error.what(), fmt::format("reinstall {}", entry.stem().string())});
      }
    }
  }
  if (packages.words.empty())
    packages.words = folders.empty() ? "no Python environment is active" : "none with CUDA code";
  return packages;
}

}  // namespace warpfit::cli
