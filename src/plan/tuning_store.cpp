#include "plan/tuning_store.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>
#include <tuple>

#include "hardware/environment.hpp"
#include "jit/disk_cache.hpp"
#include "jit/files.hpp"
#include "plan/log.hpp"
#include "warpfit/error.hpp"
#include "warpfit/tuning.hpp"

namespace warpfit::planning {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDefaultName = "tuning.json";

std::string named_file() { return hardware::environment_variable("WARPFIT_TUNING"); }

bool is_off() { return named_file() == "off"; }

class Store {
 public:
  /// Adds a note if the file cannot be used.
  FamilyBests find(Request& request) {
    const std::scoped_lock lock(mutex_);
    if (!seen_ || !is_deterministic()) refresh();
    if (!trouble_.empty()) request.notes.push_back(trouble_);
    if (in_file_.empty() && own_.empty()) return {};
    const std::string key = tuning_key(request);
    FamilyBests bests;
    for (const auto* results : {&in_file_, &own_}) {
      if (const auto found = results->find(key); found != results->end()) merge_into(bests, found->second);
    }
    return bests;
  }

  void add(const Request& request, const FamilyBests& bests) {
    const std::scoped_lock lock(mutex_);
    merge_into(own_[tuning_key(request)], bests);
  }

 private:
  using Identity = std::tuple<fs::path, ino_t, off_t, time_t, long>;  // NOLINT(google-runtime-int): as in `timespec`.

  /// Other ranks may have added to the file.
  void refresh() {
    const fs::path path = tuning_file();
    struct stat status{};
    const bool exists = stat(path.c_str(), &status) == 0;
    const Identity identity{path, status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    if (seen_ == identity) return;
    seen_ = identity;
    in_file_.clear();
    trouble_.clear();
    if (path.empty()) return;
    try {
      in_file_ = read_tuning_file(path);
      if (!exists && !named_file().empty()) trouble_ = fmt::format("WARPFIT_TUNING: {} does not exist", path.string());
    } catch (const Error& error) {
      trouble_ = fmt::format("stored tuning results are ignored: {}", error.what());
      log_once(trouble_, trouble_ + "\n");
    }
  }

  std::mutex mutex_;
  std::optional<Identity> seen_;
  std::string trouble_;
  std::map<std::string, FamilyBests> in_file_;
  std::map<std::string, FamilyBests> own_;
};

Store& store() {
  static auto* const instance = new Store;  // Never destroyed: other threads may still call at exit.
  return *instance;
}

bool cover_the_leaders(const FamilyBests& bests, const std::vector<Option>& options) {
  const auto cover = [&](const Option& leader) {
    const auto best = std::ranges::find(bests, leader.choice.family, &FamilyBest::family);
    const auto is_it = [&](const Option& it) {
      return it.choice.family == best->family && it.choice.config == best->config;
    };
    return best != bests.end() && (!best->us || std::ranges::any_of(options, is_it));
  };
  const auto ours =
      std::ranges::find_if(options, [](const Option& it) { return it.choice.evidence != Evidence::vendor; });
  return !options.empty() && cover(options.front()) && (ours == options.end() || cover(*ours));
}

}  // namespace

fs::path tuning_file() {
  if (is_off()) return {};
  if (const std::string name = named_file(); !name.empty()) return jit::with_home_expanded(name);
  const std::optional<fs::path> folder = jit::DiskCache().folder();
  return folder ? *folder / kDefaultName : fs::path();
}

fs::path tuning_file_to_write() {
  if (named_file().empty()) jit::DiskCache().make_folder();
  if (fs::path path = tuning_file(); !path.empty()) return path;
  throw Error(ErrorKind::bad_value, is_off()
                                        ? "there is no tuning file, because WARPFIT_TUNING is off"
                                        : fmt::format("there is no tuning file, because {}; name one in WARPFIT_TUNING",
                                                      jit::DiskCache().info().problem));
}

void apply_tuning_results(Request& request) {
  if (request.device.is_cpu() || request.work.empty()) return;
  const FamilyBests bests = store().find(request);
  if (bests.empty() || !cover_the_leaders(bests, rank(request).options)) return;
  for (const auto& [family, config, us] : bests) {
    if (us) request.measured.push_back({family, config, *us});
  }
  if (request.device.rehearsed_on) {
    request.notes.push_back("tuned in a rehearsal: measured times are the stand-in's, and not those of a " +
                            request.device.name);
  }
}

void store_tuning_results(const Request& request, const FamilyBests& bests) {
  store().add(request, bests);
  if (is_off()) return;
  try {
    add_to_tuning_file(tuning_file_to_write(), request, bests);
  } catch (const Error& error) {
    log_once(error.what(), fmt::format("tuning results will last only as long as this process: {}\n", error.what()));
  }
}

}  // namespace warpfit::planning
