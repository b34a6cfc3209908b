#include "jit/ptx_check.hpp"

#include <cctype>

namespace warpfit::jit {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$'; }

bool holds(std::string_view ptx, std::string_view instruction) {
  for (std::size_t at = ptx.find(instruction); at != kNone; at = ptx.find(instruction, at + 1)) {
    const std::string_view before = ptx.substr(0, at);
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    const std::string_view after = ptx.substr(at + instruction.size());
    const bool ends_a_name = !instruction.starts_with('.') && !line.empty() && is_in_name(line.back());
    const bool starts_a_name = after.starts_with('_') || after.starts_with('(');
    if (line.find("//") == kNone && !ends_a_name && !starts_a_name) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> missing_instructions(std::string_view ptx, std::span<const std::string> required) {
  std::vector<std::string> missing;
  for (const std::string& instruction : required) {
    if (!holds(ptx, instruction)) missing.push_back(instruction);
  }
  return missing;
}

bool has_entry(std::string_view ptx, std::string_view entry) {
  return ptx.find(std::string(".entry ").append(entry).append("(")) != kNone;
}

}  // namespace warpfit::jit
