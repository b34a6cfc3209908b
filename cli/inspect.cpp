#include "cli/inspect.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <set>

#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "hardware/architecture.hpp"
#include "inspect/inspect.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

/// Without --kernels, text is cut to what a person would read.
constexpr std::size_t kKernelsShown = 5;
constexpr std::size_t kLongestNameShown = 200;

/// Names come from the files, and must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7f; }, '?');
  return text;
}

Compatibility verdict_named(const std::string& text) {
  std::string name = text;
  std::erase(name, ' ');
  std::vector<std::string_view> names;
  for (int number = 0; number <= static_cast<int>(Compatibility::fails); ++number) {
    const auto verdict = static_cast<Compatibility>(number);
    if (strcasecmp(name.c_str(), std::string(name_of(verdict)).c_str()) == 0) return verdict;
    names.push_back(name_of(verdict));
  }
  throw Error(ErrorKind::bad_value, fmt::format("allow is '{}'; expected one of {}", text, fmt::join(names, ", ")));
}

std::string kernels_in_words(const FileVerdict& file, bool whole) {
  std::string text;
  const std::size_t shown = whole ? file.kernels.size() : std::min(file.kernels.size(), kKernelsShown);
  for (std::size_t index = 0; index < shown; ++index) {
    const std::string& name = file.kernels[index];
    text += fmt::format("    {}: {}\n", index < file.stubbed ? "stub" : "missing",
                        whole || name.size() <= kLongestNameShown ? name : name.substr(0, kLongestNameShown) + "...");
  }
  if (const std::size_t more = file.stubbed + file.missing - shown; more > 0) {
    text += fmt::format("    and {} more; --kernels COUNT names them\n", more);
  }
  return text;
}

std::string details(const GpuVerdict& overall, bool whole_names) {
  std::string text = fmt::format("{} ({}): {}\n  {}\n", overall.gpu.name, hardware::to_string(overall.gpu.capability),
                                 name_of(overall.verdict), overall.reason);
  if (!overall.remedy.empty()) text += fmt::format("  Remedy: {}\n", overall.remedy);
  for (const FileVerdict& file : overall.files) {
    if (file.verdict == Compatibility::runs) continue;
    text += fmt::format("  {}: {}\n", file.path, name_of(file.verdict));
    if (overall.files.size() > 1) text += fmt::format("    {}\n", file.reason);
    if (file.remedy != overall.remedy) text += fmt::format("    Remedy: {}\n", file.remedy);
    text += kernels_in_words(file, whole_names);
  }
  return text;
}

/// A row for each file and a column for each GPU, and then each GPU's remedy.
std::string matrix(const std::vector<GpuVerdict>& verdicts) {
  std::vector<Row> rows(verdicts.front().files.size() + 2);
  std::vector<Row> gpus{{"GPU", "capability", "verdict", "remedy"}};
  for (const GpuVerdict& overall : verdicts) {
    const std::string capability = hardware::to_string(overall.gpu.capability);
    rows.front().push_back(capability);
    for (std::size_t file = 0; file < overall.files.size(); ++file) {
      rows[file + 1].emplace_back(name_of(overall.files[file].verdict));
    }
    rows.back().emplace_back(name_of(overall.verdict));
    gpus.push_back({overall.gpu.name, capability, std::string(name_of(overall.verdict)), overall.remedy});
  }
  rows.front().emplace_back("file");
  for (std::size_t file = 0; file + 2 < rows.size(); ++file)
    rows[file + 1].push_back(verdicts.front().files[file].path);
  rows.back().emplace_back("(overall)");
  return table(rows) + '\n' + table(gpus);
}

Answer list(std::span<const std::filesystem::path> paths, const std::function<void(std::string_view)>& progress) {
  const std::vector<inspecting::Listing> listings = inspecting::list_images(paths, progress);
  if (listings.empty()) inspecting::throw_no_cuda_code(paths);
  Answer answer{.json = {{"files", Json::array()}}};
  for (const auto& [path, registered, embedded] : listings) {
    Json file{{"path", path}};
    answer.text += path + '\n';
    for (const auto& [key, counts] : {std::pair{"images", &registered}, std::pair{"embedded", &embedded}}) {
      file[key] = Json::object();
      std::vector<std::string> words;
      for (const auto& [target, count] : *counts) {
        file[key][target.name()] = count;
        words.push_back(fmt::format("{} x {}", count, target.name()));
      }
      if (!words.empty()) answer.text += fmt::format("  {}: {}\n", key, fmt::join(words, ", "));
    }
    answer.json["files"].push_back(std::move(file));
  }
  answer.text = printable(answer.text);
  return answer;
}

}  // namespace

Answer run_inspect(const Inspect& request) {
  const std::vector<std::filesystem::path> paths(request.paths.begin(), request.paths.end());
  Progress progress;
  InspectOptions options{.gpus = inspecting::gpus_named(request.gpus), .progress = [&](std::string_view what) {
                           progress.show(printable(fmt::format("reading {}", what)));
                         }};
  if (request.list) return list(paths, options.progress);
  if (request.driver) options.driver = hardware::parse_version(*request.driver, "driver");
  options.most_kernels = request.most_kernels.value_or(options.most_kernels);
  std::set<Compatibility> allowed{Compatibility::runs, Compatibility::jit};
  for (const std::string& name : request.allowed) allowed.insert(verdict_named(name));

  const Inspection inspection = inspect(paths, options);
  std::string text = fmt::format(
      "Driver: {}\n", inspection.driver ? "CUDA " + hardware::to_string(*inspection.driver) : "assumed the newest");
  // "all" stands for many GPUs, and the matrix says enough of those.
  if (options.gpus.size() <= request.gpus.size()) {
    for (const GpuVerdict& overall : inspection.verdicts)
      text += '\n' + details(overall, request.most_kernels.has_value());
  }
  if (inspection.verdicts.size() > 1) text += '\n' + matrix(inspection.verdicts);
  return {.text = printable(text),
          .json = Json::parse(inspection.json()),
          .fine = std::ranges::all_of(inspection.verdicts,
                                      [&](const GpuVerdict& overall) { return allowed.contains(overall.verdict); })};
}

}  // namespace warpfit::cli
