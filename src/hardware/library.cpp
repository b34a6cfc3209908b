#include "hardware/library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>

#include <mutex>

#include "hardware/environment.hpp"
#include "warpfit/error.hpp"

namespace warpfit::hardware {
namespace {

namespace fs = std::filesystem;

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

struct AddedFolders {
  std::mutex mutex;
  std::vector<fs::path> paths;
};

AddedFolders& added_folders() {
  static AddedFolders folders;
  return folders;
}

/// In order of preference. The empty path stands for the loader's own search.
std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders(1);
  const auto add_toolkit = [&](const fs::path& root) { folders.insert(folders.end(), {root / "lib64", root / "lib"}); };
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string root = environment_variable(variable); !root.empty()) add_toolkit(root);
  }
  AddedFolders& added = added_folders();
  const std::scoped_lock lock(added.mutex);
  folders.insert(folders.end(), added.paths.begin(), added.paths.end());
  add_toolkit("/usr/local/cuda");
  return folders;
}

}  // namespace

void add_library_folder(const fs::path& folder) {
  AddedFolders& added = added_folders();
  const std::scoped_lock lock(added.mutex);
  added.paths.push_back(folder);
}

std::variant<Library, Refusal> Library::find(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), kOpenFlags | RTLD_NOLOAD)) return Library(handle);
  }
  std::string broken;
  for (const fs::path& folder : search_folders()) {
    for (const std::string& name : names) {
      auto opened = open(folder / name);
      if (std::holds_alternative<Library>(opened)) return opened;
      std::error_code ignored;
      if (!folder.empty() && fs::exists(folder / name, ignored)) broken = std::get<Refusal>(opened).reason;
    }
  }
  return Refusal{.reason = broken.empty() ? fmt::format("{} was not found", fmt::join(names, " or ")) : broken};
}

std::variant<Library, Refusal> Library::open(const fs::path& file) {
  if (void* handle = dlopen(file.c_str(), kOpenFlags)) return Library(handle);
  return Refusal{.reason = dlerror()};
}

fs::path Library::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw Error(ErrorKind::runtime, fmt::format("{} has no function {}", path().string(), name));
  return address;
}

}  // namespace warpfit::hardware
