#include "jit/bundle.hpp"
#include "jit/files.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <sstream>

#include "hardware/environment.hpp"
#include "hardware/once.hpp"
#include "jit/bundle_file.hpp"
#include "jit/source_hash.hpp"
#include "warpfit/error.hpp"

namespace warpfit::jit {

struct BundledImage::Stored {
  Stored(std::shared_ptr<const BundleFile> from, const BundleEntry* at) : file(std::move(from)), entry(at) {}
  std::shared_ptr<const BundleFile> file;
  const BundleEntry* entry;
  hardware::Once<std::string> bytes;
};

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRebuild = "build it again with this version's `warpfit precompile`";
constexpr const char* kDefaultName = "the default bundle";

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// A file whose own name holds the separator stays whole.
std::vector<std::string> split(const std::string& list, char separator) {
  if (is_there(with_home_expanded(list))) return {list};
  std::vector<std::string> names;
  std::istringstream text(list);
  for (std::string name; std::getline(text, name, separator);) {
    name.erase(name.find_last_not_of(" \t\r\n") + 1).erase(0, name.find_first_not_of(" \t"));
    if (!name.empty()) names.push_back(name);
  }
  return names;
}

/// The folder of the library, extension or program that holds this code.
fs::path own_folder() {
  Dl_info info{};
  void* map = nullptr;
  if (dladdr1(kRebuild.data(), &info, &map, RTLD_DL_LINKMAP) == 0) return {};
  const std::string_view name = static_cast<const link_map*>(map)->l_name;
  std::error_code ignored;
  return fs::canonical(name.empty() ? "/proc/self/exe" : name, ignored).parent_path();
}

}  // namespace

fs::path installed_file(std::string_view name) {
  const fs::path folder = own_folder();
  if (folder.empty()) return {};
  for (const fs::path& place : {folder, folder.parent_path(), (folder / WARPFIT_BIN_TO_LIB).lexically_normal()}) {
    if (is_there(place / name)) return place / name;
  }
  return {};
}

const std::string& BundledImage::fingerprint() const { return stored_->entry->fingerprint; }

const std::string& BundledImage::bytes() const {
  return stored_->bytes.get([&] { return stored_->file->read(*stored_->entry); });
}

const Bundles& Bundles::loaded() {
  static auto& by_list = *new hardware::OncePerKey<std::string, Bundles>;
  const std::string list = hardware::environment_variable("WARPFIT_BUNDLE");
  return by_list.get(list, [&] { return Bundles(list); });
}

Bundles::Bundles(const std::string& list) {
  bool with_default = true;
  for (const std::string& piece : split(list, ':')) {
    for (const std::string& name : split(piece, ',')) {
      if (name == "off") {
        with_default = false;
      } else {
        open(name, with_home_expanded(name));
      }
    }
  }
  if (const fs::path path = with_default ? installed_file(WARPFIT_DEFAULT_BUNDLE) : ""; !path.empty())
    open(kDefaultName, path);
}

void Bundles::open(const std::string& name, const fs::path& path) {
  const std::string rebuild(name == kDefaultName ? "reinstall warpfit, or build its target warpfit_default_bundle"
                                                 : kRebuild);
  std::shared_ptr<const BundleFile> file;
  try {
    file = std::make_shared<const BundleFile>(path);
  } catch (const Error& error) {
    skipped_.push_back({error.what(), name == kDefaultName ? rebuild : "correct WARPFIT_BUNDLE, or " + rebuild});
    return;
  }
  BundleInfo& info = opened_.emplace_back(BundleInfo{.name = name, .path = path});
  for (const BundleEntry& entry : file->entries()) {
    if (entry.headers_hash != SourceHasher::embedded().of_headers(entry.includes)) continue;
    images_[{entry.source_hash, entry.target.name}].emplace_back(name, entry.compiler,
                                                                 std::make_shared<BundledImage::Stored>(file, &entry));
    ++info.images;
    if (std::ranges::count(info.targets, entry.target) == 0) info.targets.push_back(entry.target);
  }
  if (const std::size_t stale = file->entries().size() - info.images; stale > 0) {
    skipped_.push_back({fmt::format("{} of the {} images in {} are stale: warpfit {} built them from other kernel "
                                    "sources than this one has",
                                    stale, file->entries().size(), name, file->writer()),
                        rebuild});
  }
}

bool Bundles::holds(const hardware::Target& target) const {
  return std::ranges::any_of(opened_, [&](const BundleInfo& it) { return std::ranges::count(it.targets, target) > 0; });
}

std::span<const BundledImage> Bundles::find_all(const Source& source, const hardware::Target& target) const {
  if (!holds(target)) return {};
  const auto found = images_.find({SourceHasher::embedded().of(source), target.name});
  return found == images_.end() ? std::span<const BundledImage>{} : found->second;
}

const BundledImage* Bundles::find(const Source& source, const hardware::Target& target,
                                  const Toolchain& toolchain) const {
  for (const BundledImage& image : find_all(source, target)) {
    if (hardware::driver_loads(toolchain, image.compiler(), target)) return &image;
  }
  return nullptr;
}

}  // namespace warpfit::jit
