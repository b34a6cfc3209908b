#include "inspect/demangle.hpp"

// Or libiberty declares its own, which clashes with the C library's.
#define HAVE_DECL_BASENAME 1
#include <demangle.h>

#include <exception>

namespace warpfit::inspecting {
namespace {

/// The demangler keeps its work on the stack.
constexpr std::size_t kLongestSymbol = 8192;
/// Symbols refer back to their own parts, so a short one can stand for gigabytes.
constexpr std::size_t kLongestName = 16384;

struct TooLong : std::exception {};

void append(const char* text, std::size_t size, void* opaque) {
  std::string& name = *static_cast<std::string*>(opaque);
  name.append(text, size);
  if (name.size() > kLongestName) throw TooLong();
}

}  // namespace

// The C++ runtime's demangler cannot be stopped, and refuses symbols over 1024 bytes, as most of CUTLASS's are.
std::string demangle(const std::string& symbol) {
  if (symbol.size() > kLongestSymbol) return symbol;
  std::string name;
  try {
    const int options = DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT;
    return cplus_demangle_v3_callback(symbol.c_str(), options, append, &name) != 0 ? name : symbol;
  } catch (const TooLong&) {
    return name.substr(0, kLongestName) + "...";
  }
}

}  // namespace warpfit::inspecting
