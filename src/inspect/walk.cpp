#include "inspect/walk.hpp"

#include <ar.h>
#include <fmt/format.h>
#include <strings.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <system_error>
#include <utility>

#include "inspect/archives.hpp"
#include "inspect/cubin.hpp"
#include "inspect/fatbin.hpp"
#include "inspect/file.hpp"
#include "inspect/host.hpp"
#include "inspect/ptx.hpp"
#include "warpfit/error.hpp"

namespace warpfit::inspecting {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestNesting = 4;

enum class Format : std::uint8_t { other, elf, fatbin, ptx, static_archive, zip };

[[noreturn]] void refuse(const std::string& path, std::string_view problem) {
  throw Error(ErrorKind::bad_value, fmt::format("{}: {}", path, problem));
}

bool has_extension(const std::string& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::any_of(extensions, [&](std::string_view extension) {
    return path.size() >= extension.size() &&
           strncasecmp(&path[path.size() - extension.size()], extension.data(), extension.size()) == 0;
  });
}

/// Checkpoints and data sets are zip files too, so one that the user did not name must be called a package.
Format format_of(const std::string& path, Bytes bytes, bool is_named) {
  const Bytes start = bytes.substr(0, kStartBytes);
  if (is_elf(start)) return Format::elf;
  if (start.starts_with(kFatbinStart.substr(0, 4))) return Format::fatbin;
  if (start.starts_with(ARMAG)) return Format::static_archive;
  if (start.starts_with("PK\3\4") && (is_named || has_extension(path, {".whl", ".zip", ".egg"}))) return Format::zip;
  return is_ptx(start) ? Format::ptx : Format::other;
}

std::vector<Module> modules_of(Format format, Bytes bytes) {
  if (format == Format::fatbin) return read_fatbins(bytes);
  if (format == Format::ptx) return {Module{{ptx_image(bytes)}}};
  const Elf elf(bytes);
  return is_cubin(bytes) ? std::vector{Module{{cubin_image(elf)}}} : modules_in_host_file(elf);
}

/// One file on disk, with all that is packed inside it.
class Unpacker {
 public:
  Unpacker(std::uint64_t size, const Visitor& visitor)
      : visitor_(&visitor),
        expansion_((std::uint64_t{256} << 20) + 200 * size,
                   "it expands past the limit of 256 MiB plus 200 times the size of the file") {}

  void unpack(const std::string& path, Bytes bytes, bool is_named, int depth = 0) {
    const Format format = format_of(path, bytes, is_named);
    if (format == Format::other) return;
    visitor_->progress(path);
    const MemberVisitor unpack_member = [&](const std::string& name, Bytes member) {
      if (depth == kDeepestNesting) throw BadFile("archives are nested past the limit of 4");
      unpack(path + '/' + name, member, false, depth + 1);
    };
    try {
      if (format == Format::zip) {
        const auto is_wanted = [](const std::string& name, Bytes start) {
          return format_of(name, start, false) != Format::other;
        };
        visit_zip(bytes, expansion_, is_wanted, unpack_member);
      } else if (format == Format::static_archive) {
        visit_static_archive(bytes, unpack_member);
      } else if (const Binary binary{path, modules_of(format, bytes), &expansion_}; !binary.modules.empty()) {
        visitor_->visit(binary);
      }
    } catch (const BadFile& problem) {
      refuse(path, problem.what());
    }
  }

 private:
  const Visitor* visitor_;
  Budget expansion_;
};

/// Links to files are followed. Links to folders are not: they lead out of the tree, or round it.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<std::pair<bool, fs::path>> found;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    std::error_code broken_link;
    if (entry.is_regular_file(broken_link)) found.emplace_back(entry.is_symlink(), entry.path());
  }
  // Links come last, so that a library is reported under its own name.
  std::ranges::sort(found);
  std::vector<fs::path> files;
  files.reserve(found.size());
  for (auto& [is_link, path] : found) files.push_back(std::move(path));
  return files;
}

}  // namespace

void walk(std::span<const fs::path> paths, const Visitor& visitor) {
  std::set<std::pair<dev_t, ino_t>> seen;
  const auto walk_file = [&](const fs::path& path, bool is_named) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) refuse(path, std::generic_category().message(errno));
    if (!S_ISREG(status.st_mode)) refuse(path, "not a file or a folder");
    if (!seen.emplace(status.st_dev, status.st_ino).second) return;
    try {
      File file(path);
      Unpacker(file.contents().size(), visitor).unpack(path, file.contents(), is_named);
    } catch (const BadFile& problem) {
      refuse(path, problem.what());
    }
  };
  for (const fs::path& path : paths) {
    try {
      if (std::error_code missing; fs::is_directory(path, missing)) {
        for (const fs::path& file : files_under(path)) walk_file(file, false);
      } else {
        walk_file(path, true);
      }
    } catch (const fs::filesystem_error& error) {
      refuse(path, error.what());
    }
  }
}

void walk_bytes(const std::string& path, Bytes bytes, const Visitor& visitor) {
  Unpacker(bytes.size(), visitor).unpack(path, bytes, true);
}

}  // namespace warpfit::inspecting
