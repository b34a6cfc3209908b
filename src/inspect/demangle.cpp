#include "inspect/demangle.hpp"

// Or libiberty declares its own, which clashes with the C library's.
#define HAVE_DECL_BASENAME 1
#include <demangle.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <span>
#include <vector>

namespace warpfit::inspecting {
namespace {

using Part = demangle_component;

constexpr int kOptions = DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT;
/// The demangler recurses.
constexpr std::size_t kLongestSymbol = 8192;
/// Symbols refer back to their own parts, so a short one can stand for gigabytes.
constexpr std::size_t kLongestName = 16384;
constexpr std::size_t kMostParts = 100'000;
/// Printing keeps a record on the stack for each template, for each reference to a template's parameter.
constexpr std::size_t kMostRecords = 32768;

std::pair<const Part*, const Part*> children_of(const Part& part) {
  switch (part.type) {
    case DEMANGLE_COMPONENT_NAME:
    case DEMANGLE_COMPONENT_SUB_STD:
    case DEMANGLE_COMPONENT_BUILTIN_TYPE:
    case DEMANGLE_COMPONENT_OPERATOR:
    case DEMANGLE_COMPONENT_CHARACTER:
    case DEMANGLE_COMPONENT_NUMBER:
    case DEMANGLE_COMPONENT_TEMPLATE_PARAM:
    case DEMANGLE_COMPONENT_FUNCTION_PARAM:
    case DEMANGLE_COMPONENT_UNNAMED_TYPE:
      return {};
    case DEMANGLE_COMPONENT_LAMBDA:
    case DEMANGLE_COMPONENT_DEFAULT_ARG:
      return {part.u.s_unary_num.sub, nullptr};
    default:
      return {part.u.s_binary.left, part.u.s_binary.right};
  }
}

/// Whether printing takes little time and stack. Rare kinds of part keep other things where children would be, so only
/// pointers into `storage` are followed.
bool is_modest(const Part* root, std::span<const Part> storage) {
  const auto is_part = [&](const Part* part) {
    const auto offset = reinterpret_cast<std::uintptr_t>(part) - reinterpret_cast<std::uintptr_t>(storage.data());
    return offset < storage.size_bytes() && offset % sizeof(Part) == 0;
  };
  std::size_t parts = 0;
  std::size_t templates = 0;
  std::size_t references = 0;
  for (std::vector pending{root}; !pending.empty();) {
    if (++parts > kMostParts) return false;
    const Part& part = *pending.back();
    pending.pop_back();
    const auto [left, right] = children_of(part);
    if (is_part(left)) pending.push_back(left);
    if (is_part(right)) pending.push_back(right);
    if (part.type == DEMANGLE_COMPONENT_TEMPLATE) ++templates;
    const bool refers = part.type == DEMANGLE_COMPONENT_REFERENCE || part.type == DEMANGLE_COMPONENT_RVALUE_REFERENCE;
    if (refers && is_part(left) && left->type == DEMANGLE_COMPONENT_TEMPLATE_PARAM) ++references;
  }
  return templates * references <= kMostRecords;
}

struct TooLong : std::exception {};

void append(const char* text, std::size_t size, void* opaque) {
  std::string& name = *static_cast<std::string*>(opaque);
  name.append(text, size);
  if (name.size() > kLongestName) throw TooLong();
}

/// False if it is not a C++ symbol, or is too complex.
bool print(const std::string& symbol, std::string& name) {
  // A short symbol with few back-references, which start with S, cannot be costly. This call reads more forms.
  if (symbol.size() <= 512 && std::ranges::count(symbol, 'S') <= 24) {
    return cplus_demangle_v3_callback(symbol.c_str(), kOptions, append, &name) != 0;
  }
  void* memory = nullptr;
  Part* root =
      symbol.size() > kLongestSymbol ? nullptr : cplus_demangle_v3_components(symbol.c_str(), kOptions, &memory);
  if (root == nullptr) return false;
  const std::unique_ptr<void, void (*)(void*)> owner(memory, std::free);
  // It makes room for two parts a character.
  return is_modest(root, {static_cast<const Part*>(memory), 2 * symbol.size()}) &&
         cplus_demangle_print_callback(kOptions, root, append, &name) != 0;
}

}  // namespace

// The C++ runtime's demangler cannot be stopped, and refuses symbols over 1024 bytes, as most of CUTLASS's are.
std::string demangle(const std::string& symbol) {
  std::string name;
  try {
    return print(symbol, name) ? name : symbol;
  } catch (const TooLong&) {
    return name.substr(0, kLongestName) + "...";
  }
}

}  // namespace warpfit::inspecting
