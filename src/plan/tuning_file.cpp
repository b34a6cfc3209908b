#include "plan/tuning_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "hardware/architecture.hpp"
#include "hardware/catalogue.hpp"
#include "jit/file_lock.hpp"
#include "jit/files.hpp"
#include "warpfit/error.hpp"

namespace warpfit::planning {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;  // It sorts an object's names, so their order in a file does not matter.

constexpr std::string_view kFormat = "warpfit tuning";
constexpr int kVersion = 1;
constexpr std::size_t kLargestFile = std::size_t{32} << 20;
constexpr int kDeepestFile = 32;
constexpr std::size_t kLongestGpuName = 256;

[[noreturn]] void refuse(const std::string& why) { throw Error(ErrorKind::bad_value, why); }

/// An entry with no times yet.
Json entry_for(const Request& request) {
  const Device& device = request.device;
  return {{"gpu", device.rehearsed_on ? "stand-in for " + device.name : device.name},
          {"capability", hardware::to_string(device.rehearsed_on.value_or(device.capability))},
          {"sms", device.sms},
          {"work", Json::parse(request.work)},
          {"problem", request.problem},
          {"times", Json::array()}};
}

class Keys {
 public:
  /// The driver and the catalogue spell one product differently.
  std::string of(const Json& entry) {
    const auto [model, is_new] = models_.try_emplace(entry.at("gpu").get<std::string>());
    if (is_new) {
      const std::string& name = model->first;
      const hardware::Product* product = name.size() <= kLongestGpuName ? hardware::find_product(name) : nullptr;
      model->second = product != nullptr ? product->name : name;
    }
    return Json::array({model->second, entry.at("capability").get<std::string>(), entry.at("sms").get<int>(),
                        entry.at("work").get<Json::object_t>()})
        .dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  std::map<std::string, std::string> models_;
};

FamilyBests bests_in(const Json& entry) {
  FamilyBests bests;
  for (const Json& time : entry.at("times").get_ref<const Json::array_t&>()) {
    FamilyBest& best = bests.emplace_back(time.at("family").get<std::string>(), time.at("config").get<std::string>());
    if (!time.at("us").is_null()) best.us = time.at("us").get<double>();
    if (best.us && *best.us < 0) refuse(fmt::format("us is {}; expected a time or null", *best.us));
  }
  return bests;
}

void check_version(const Json& document) {
  if (!document.is_object() || document.value("format", Json()) != kFormat) refuse("it is not a warpfit tuning file");
  const Json& version = document.at("version");
  if (!version.is_number_unsigned() || version < 1)
    refuse(fmt::format("version is {:.40}; expected 1", version.dump()));
  if (version > kVersion) {
    refuse(fmt::format("it has version {}, from a newer warpfit; this one reads up to version {}", version.dump(),
                       kVersion));
  }
}

struct Contents {
  Json document{{"format", kFormat}, {"version", kVersion}, {"results", Json::array()}};
  std::vector<std::pair<std::string, FamilyBests>> results;  ///< One for each of the document's.
};

Contents read_contents(const fs::path& path) {
  Contents contents;
  std::error_code ignored;
  if (fs::status(path, ignored).type() == fs::file_type::not_found) return contents;
  const jit::InputFile file(path);
  std::string why;
  try {
    if (file.size() > kLargestFile) refuse(fmt::format("it is larger than {} MiB", kLargestFile >> 20));
    const std::string text = file.read(0, file.size());
    if (text.find_first_not_of(" \t\r\n\xEF\xBB\xBF") == std::string::npos) return contents;
    jit::check_json_depth(text, kDeepestFile);
    contents.document = Json::parse(text);
    check_version(contents.document);
    Keys keys;
    for (const Json& entry : contents.document.at("results").get_ref<const Json::array_t&>()) {
      why = fmt::format("result {}: ", contents.results.size() + 1);
      contents.results.emplace_back(keys.of(entry), bests_in(entry));
    }
    return contents;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    why = fmt::format("it is damaged: {}{:.200}", why, what.substr(what.find(' ') + 1));
  } catch (const Error& error) {
    why += error.what();
  }
  refuse(
      fmt::format("cannot use {}: {}. It was left as it is; move it away, or name another file", path.string(), why));
}

/// A line for each result, so that files can be searched, compared and merged as text.
std::string text_of(const Json& document) {
  const auto dump = [](const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
  std::string text = "{\n";
  for (const auto& [name, value] : document.items()) {
    if (name != "results") text += fmt::format("  {}: {},\n", dump(name), dump(value));
  }
  text += "  \"results\": [";
  const char* separator = "\n    ";
  for (const Json& entry : document["results"]) text += std::exchange(separator, ",\n    ") + dump(entry);
  return text + "\n  ]\n}\n";
}

/// Renaming would replace a read-only file, and so would the superuser.
void check_writable(const fs::path& path) {
  constexpr auto kWritable = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if (path.empty()) refuse("cannot write a tuning file with no name");
  jit::check_replaceable(path);
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!fs::exists(status)) return;
  if (!fs::is_regular_file(status)) refuse(fmt::format("cannot write {}: it is not a regular file", path.string()));
  if ((status.permissions() & kWritable) == fs::perms::none ||
      faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) {
    refuse(fmt::format("cannot write {}: it is read-only", path.string()));
  }
}

}  // namespace

void merge_into(FamilyBests& bests, const FamilyBests& newer) {
  for (const FamilyBest& best : newer) {
    std::erase_if(bests, [&](const FamilyBest& old) { return old.family == best.family; });
    bests.push_back(best);
  }
}

std::string tuning_key(const Request& request) { return Keys().of(entry_for(request)); }

std::map<std::string, FamilyBests> read_tuning_file(const fs::path& path) {
  std::map<std::string, FamilyBests> results;
  for (const auto& [key, bests] : read_contents(path).results) merge_into(results[key], bests);
  return results;
}

void check_tuning_file(const fs::path& path) {
  std::ignore = read_contents(path);
  check_writable(path);
}

void add_to_tuning_file(const fs::path& path, const Request& request, const FamilyBests& bests) {
  check_writable(path);
  const jit::FileLock lock(path);
  Contents contents = read_contents(path);
  Json& entries = contents.document["results"];
  // Files that were merged by hand may have a key twice, and then the later entry counts.
  const std::string key = tuning_key(request);
  std::size_t index = entries.size();
  for (std::size_t i = 0; i < contents.results.size(); ++i) {
    if (contents.results[i].first == key) index = i;
  }
  if (index == entries.size()) entries.push_back(entry_for(request));

  auto& times = entries[index]["times"].get_ref<Json::array_t&>();
  for (const FamilyBest& best : bests) {
    std::erase_if(times, [&](const Json& old) { return old["family"] == best.family; });
    const Json us = best.us ? Json(std::round(*best.us * 1e3) / 1e3) : Json();
    times.push_back({{"family", best.family}, {"config", best.config}, {"us", us}});
  }
  const std::string text = text_of(contents.document);
  if (text.size() > kLargestFile) {
    refuse(fmt::format("cannot write {}: it would be larger than {} MiB", path.string(), kLargestFile >> 20));
  }
  jit::replace_file(path, text);
}

}  // namespace warpfit::planning
