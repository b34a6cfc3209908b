#include "plan/switches.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "hardware/environment.hpp"
#include "warpfit/error.hpp"
#include "warpfit/report.hpp"

namespace warpfit::planning {
namespace {

constexpr std::array<std::string_view, 7> kFamilies{"wgmma", "mma", "simt", "cublaslt", "cudnn", "cutlass", "cpu"};

thread_local FamilySet allowed_in_thread = kEveryFamily;

std::string cleaned(std::string_view text) {
  std::string result;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0) result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

std::string variable(const char* name) { return cleaned(hardware::environment_variable(name)); }

bool is_on(const char* name) {
  constexpr std::array<std::string_view, 5> kOff{"", "0", "false", "no", "off"};
  return std::ranges::find(kOff, variable(name)) == kOff.end();
}

FamilySet families_in_variable(const char* name) {
  const std::string list = variable(name);
  FamilySet families = 0;
  for (std::size_t begin = 0; begin < list.size();) {
    const std::size_t end = std::min(list.find(',', begin), list.size());
    if (end > begin) families |= family_named(list.substr(begin, end - begin), name);
    begin = end + 1;
  }
  return families;
}

}  // namespace

FamilySet family_named(std::string_view name, std::string_view source) {
  const auto* found = std::ranges::find(kFamilies, cleaned(name));
  if (found == kFamilies.end()) {
    throw Error(ErrorKind::bad_value, fmt::format("{} names the unknown family \"{}\"; expected one of {}", source,
                                                  name, fmt::join(kFamilies, ", ")));
  }
  return FamilySet{1} << (found - kFamilies.begin());
}

FamilySet allowed_families() { return allowed_in_thread; }

Switches Switches::current() {
  return {.allowed = allowed_in_thread,
          .disabled = families_in_variable("WARPFIT_DISABLE"),
          .strict = is_on("WARPFIT_STRICT"),
          .log = is_on("WARPFIT_LOG")};
}

}  // namespace warpfit::planning

namespace warpfit {

Only::Only(const std::vector<std::string>& families) : previous_(planning::allowed_in_thread) {
  if (families.empty()) throw Error(ErrorKind::bad_value, "only() names no family; expected at least one");
  planning::FamilySet allowed = 0;
  for (const std::string& name : families) allowed |= planning::family_named(name, "only()");
  planning::allowed_in_thread = allowed;
}

Only::~Only() { planning::allowed_in_thread = previous_; }

}  // namespace warpfit
