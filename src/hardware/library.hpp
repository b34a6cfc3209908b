#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "hardware/target.hpp"

namespace warpfit::hardware {

/// Adds a place to look for NVIDIA's libraries, such as a wheel's site-packages/nvidia/cu13/lib. Each library is looked
/// for once, so call this before the first plan.
void add_library_folder(const std::filesystem::path& folder);

/// A shared library that stays loaded for the life of the process.
class Library {
 public:
  /// Takes the first of `names` ("libcublasLt.so.13") that is already loaded; failing that, the first on the loader's
  /// path, in the toolkit (CUDA_HOME), or in an added folder. The refusal has no remedy, which the caller knows better.
  [[nodiscard]] static std::variant<Library, Refusal> find(const std::vector<std::string>& names);
  /// One file, or one name on the loader's path.
  [[nodiscard]] static std::variant<Library, Refusal> open(const std::filesystem::path& file);

  /// Throws `Error` if the library lacks the function.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }
  [[nodiscard]] std::filesystem::path path() const;

 private:
  explicit Library(void* handle) : handle_(handle) {}
  [[nodiscard]] void* symbol(const char* name) const;
  void* handle_;
};

}  // namespace warpfit::hardware

// For a table of functions listed by an X macro. The second level lets a header's renames (cuMemAlloc to
// cuMemAlloc_v2) apply before the name is quoted. WARPFIT_BIND_FUNCTION expects `library` and `table` in scope.
#define WARPFIT_QUOTE(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define WARPFIT_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define WARPFIT_BIND_FUNCTION(name) library.bind(table.name, WARPFIT_QUOTE(name));
