#include "inspect/fatbin.hpp"

#include <algorithm>

namespace warpfit::inspecting {
namespace {

using hardware::CodeForm;
using hardware::Reach;

// NVIDIA does not document this format, so the names are ours.
struct ContainerHeader {
  std::uint64_t start;
  std::uint64_t size;
};

struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t padded_size;
  std::uint32_t compressed_size;
  std::uint32_t options_offset;
  std::uint16_t minor;
  std::uint16_t major;
  std::uint32_t architecture;
  std::uint32_t name_offset;
  std::uint32_t name_size;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t expanded_size;
};

constexpr std::uint64_t kLz4 = 0x2000;
constexpr std::uint64_t kZstd = 0x8000;
constexpr std::uint64_t kSpecific = 0x100000;
constexpr std::uint64_t kFamily = 0x200000;
constexpr std::size_t kMostImages = 1024;

std::optional<CodeForm> form_of(std::uint16_t kind) {
  if (kind == 1) return CodeForm::ptx;
  if (kind == 2) return CodeForm::cubin;
  if (kind == 8) return CodeForm::lto;
  return std::nullopt;
}

Image image_of(const EntryHeader& entry, CodeForm form, Bytes payload) {
  const auto has = [&](std::uint64_t flag) { return (entry.flags & flag) != 0; };
  if (entry.architecture < 10 || entry.architecture > 9999)
    throw BadFile("damaged: a fatbin entry names no architecture");
  const hardware::BinaryTarget target{form, entry.architecture,
                                      has(kSpecific) ? Reach::specific : (has(kFamily) ? Reach::family : Reach::plain)};
  if (!has(kLz4 | kZstd)) return {.target = target, .stored = payload, .size = payload.size()};
  return {.target = target,
          .stored = slice(payload, 0, entry.compressed_size, "a compressed image"),
          .compression = has(kZstd) ? Compression::zstd : Compression::lz4,
          .size = entry.expanded_size};
}

}  // namespace

Module take_fatbin(Bytes& bytes) {
  const auto container = read<ContainerHeader>(bytes, 0, "a fatbin's header");
  if (!bytes.starts_with(kFatbinStart)) throw BadFile("damaged, or of a newer format: expected a version 1 fatbin");
  Bytes entries = slice(bytes, sizeof container, container.size, "a fatbin");
  Module module;
  while (!entries.empty()) {
    const auto entry = read<EntryHeader>(entries, 0, "a fatbin entry's header");
    if (entry.header_size < sizeof entry) throw BadFile("damaged: a fatbin entry's header is too short");
    const Bytes payload = slice(entries, entry.header_size, entry.padded_size, "a fatbin entry");
    if (const auto form = form_of(entry.kind)) module.images.push_back(image_of(entry, *form, payload));
    if (module.images.size() > kMostImages) throw BadFile("a fatbin is over the limit of 1024 images");
    entries.remove_prefix(entry.header_size + payload.size());
  }
  bytes.remove_prefix(sizeof container + container.size);
  return module;
}

std::vector<Module> read_fatbins(Bytes bytes) {
  std::vector<Module> modules;
  while (true) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of('\0'), bytes.size()));
    if (bytes.empty()) return modules;
    if (Module module = take_fatbin(bytes); !module.images.empty()) modules.push_back(std::move(module));
  }
}

}  // namespace warpfit::inspecting
