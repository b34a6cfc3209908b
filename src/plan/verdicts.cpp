#include "plan/verdicts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "hardware/architecture.hpp"
#include "hardware/driver.hpp"
#include "jit/digest.hpp"
#include "jit/disk_cache.hpp"

namespace warpfit::planning {
namespace {

using Json = nlohmann::json;

/// It is part of the key, so releases that write another format share a folder without reading each other's.
constexpr std::string_view kFormat = "verdict 1";
constexpr std::array<std::string_view, 5> kOutcomes{"passed", "wrong", "crashed", "error", "unchecked"};

struct Memory {
  std::mutex mutex;
  std::map<std::string, Verdict> verdicts;
};

Memory& memory() {
  static auto* const instance = new Memory;  // Never destroyed: other threads may still call at exit.
  return *instance;
}

/// The library's file name tells releases of one CUDA version apart.
std::string describe_driver() {
  const std::optional<Version> version = hardware::driver_version();
  if (!version) return "none";
  std::error_code ignored;
  const auto library = std::get<hardware::Library>(hardware::Library::find({"libcuda.so.1"}));
  return fmt::format("CUDA {} ({})", hardware::to_string(*version),
                     std::filesystem::canonical(library.path(), ignored).filename().string());
}

std::string key_of(std::span<const std::string> hashes, const Site& site) {
  std::vector<std::string_view> parts{kFormat, site.gpu, site.driver};
  parts.insert(parts.end(), hashes.begin(), hashes.end());
  return jit::digest(parts);
}

std::optional<Verdict> parse(const std::string& text, const Site& site) {
  try {
    const Json json = Json::parse(text);
    const auto* outcome = std::ranges::find(kOutcomes, json.at("outcome").get<std::string>());
    if (json.at("format") != kFormat || json.at("site") != key_of({}, site) || outcome == kOutcomes.end()) return {};
    return Verdict{static_cast<Outcome>(outcome - kOutcomes.begin()), json.at("reason"), json.at("selftest"),
                   json.at("kernel")};
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::optional<Verdict> read(std::span<const std::string> hashes, const Site& site) {
  const std::string key = key_of(hashes, site);
  const std::scoped_lock lock(memory().mutex);
  if (const auto found = memory().verdicts.find(key); found != memory().verdicts.end()) return found->second;
  const std::optional<std::string> text = jit::DiskCache(jit::Shelf::verdicts).read(key);
  std::optional<Verdict> verdict = text ? parse(*text, site) : std::nullopt;
  if (verdict) memory().verdicts[key] = *verdict;
  return verdict;
}

void write(std::span<const std::string> hashes, const Site& site, const Verdict& verdict) {
  const std::string key = key_of(hashes, site);
  const Json json{{"format", kFormat},        {"site", key_of({}, site)},        {"outcome", name_of(verdict.outcome)},
                  {"reason", verdict.reason}, {"selftest", verdict.by_selftest}, {"kernel", verdict.kernel}};
  const std::scoped_lock lock(memory().mutex);
  memory().verdicts[key] = verdict;
  jit::DiskCache(jit::Shelf::verdicts).write(key, json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

std::string_view name_of(Outcome outcome) { return kOutcomes.at(static_cast<std::size_t>(outcome)); }

Site site_of(const Device& device) {
  static const auto* const driver = new std::string(describe_driver());
  for (int ordinal = 0; device.rehearsed_on && ordinal < gpu_count(); ++ordinal) {
    if (Device::at(ordinal).capability == *device.rehearsed_on) return {Device::at(ordinal).name, *driver};
  }
  return {device.name, *driver};
}

std::optional<Verdict> find_verdict(std::span<const std::string> hashes, const Site& site) {
  for (std::size_t i = 0; hashes.size() > 1 && i < hashes.size(); ++i) {
    if (auto alone = read(hashes.subspan(i, 1), site); alone && alone->condemns()) return alone;
  }
  return read(hashes, site);
}

void record_verdict(std::span<const std::string> hashes, const Site& site, const Verdict& verdict) {
  if (verdict.outcome != Outcome::passed && !verdict.condemns()) return;
  write(hashes, site, verdict);
  // A wrong result may be one image's fault alone, and finding it again in other company does no harm.
  if (hashes.size() == 1 || verdict.outcome == Outcome::wrong) return;
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    const std::optional<Verdict> alone = read(hashes.subspan(i, 1), site);
    if (!alone || alone->condemns()) write(hashes.subspan(i, 1), site, verdict);
  }
}

std::vector<Verdict> recorded_failures(const Site& site) {
  const jit::DiskCache disk(jit::Shelf::verdicts);
  std::map<std::string, Verdict> by_kernel;
  for (const std::string& key : disk.keys()) {
    const std::optional<Verdict> verdict = parse(disk.read(key).value_or(""), site);
    if (verdict && verdict->condemns()) by_kernel[verdict->kernel] = *verdict;
  }
  std::vector<Verdict> failures;
  failures.reserve(by_kernel.size());
  for (const auto& [kernel, verdict] : by_kernel) failures.push_back(verdict);
  return failures;
}

}  // namespace warpfit::planning
