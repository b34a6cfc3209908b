#include "jit/bundle_file.hpp"

#include <fmt/format.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tuple>

#include "hardware/architecture.hpp"
#include "jit/digest.hpp"
#include "jit/nvrtc.hpp"
#include "jit/source_hash.hpp"
#include "warpfit/error.hpp"

namespace warpfit::jit {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kMagic = "warpfit-bundle ";
constexpr std::size_t kLongestFirstLine = 128;
constexpr int kCompressionLevel = 17;

std::string checksum_of(std::string_view bytes) { return digest(std::array{bytes}); }

std::string compressed(std::string_view bytes) {
  if (bytes.size() > kLargestBundlePart) {
    throw Error(ErrorKind::unsupported,
                fmt::format("a bundle's part has {} bytes; expected at most {}", bytes.size(), kLargestBundlePart));
  }
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size = ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), kCompressionLevel);
  if (ZSTD_isError(size) != 0) throw Error(ErrorKind::runtime, fmt::format("zstd failed: {}", ZSTD_getErrorName(size)));
  frame.resize(size);
  return frame;
}

Json json_of(const BundleEntry& entry) {
  return {
      {"source", entry.source_hash}, {"target", entry.target.name},     {"nvrtc", hardware::to_string(entry.compiler)},
      {"includes", entry.includes},  {"headers", entry.headers_hash},   {"bytes", entry.packed_bytes},
      {"checksum", entry.checksum},  {"fingerprint", entry.fingerprint}};
}

BundleEntry entry_from(const Json& json, std::size_t offset) {
  return {.source_hash = json.at("source").get<std::string>(),
          .target = {json.at("target").get<std::string>()},
          .compiler = hardware::parse_version(json.at("nvrtc").get<std::string>(), "a bundle's compiler"),
          .includes = json.at("includes").get<std::vector<std::string>>(),
          .headers_hash = json.at("headers").get<std::string>(),
          .offset = offset,
          .packed_bytes = json.at("bytes").get<std::size_t>(),
          .checksum = json.at("checksum").get<std::string>(),
          .fingerprint = json.value("fingerprint", "")};
}

}  // namespace

BundleFile::BundleFile(const fs::path& path) : file_(path) {
  std::string line = file_.read(0, kLongestFirstLine);
  if (!line.starts_with(kMagic)) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is not a warpfit bundle", path.string()));
  }
  line.resize(std::min(line.find('\n'), line.size()));
  std::istringstream words(line.substr(kMagic.size()));
  int version = 0;
  std::size_t index_bytes = 0;
  std::string checksum;
  if (words >> version && version > kBundleVersion) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is a bundle of version {}, from a newer warpfit; this one reads "
                                                  "up to version {}",
                                                  path.string(), version, kBundleVersion));
  }
  if (!(words >> index_bytes >> checksum) || version < 1) damaged("its first line is incomplete");

  std::size_t offset = line.size() + 1;
  try {
    const Json index = Json::parse(unpack(offset, index_bytes, checksum));
    offset += index_bytes;
    writer_ = index.at("warpfit").get<std::string>();
    if (index.at("images").size() > kMostBundledImages) damaged("it lists too many images");
    for (const Json& image : index.at("images")) {
      const BundleEntry& entry = entries_.emplace_back(entry_from(image, offset));
      if (entry.packed_bytes > file_.size() - offset) damaged("it is cut short");
      offset += entry.packed_bytes;
    }
  } catch (const Json::exception& error) {
    damaged(error.what());
  }
}

std::string BundleFile::read(const BundleEntry& entry) const {
  return unpack(entry.offset, entry.packed_bytes, entry.checksum);
}

std::string BundleFile::unpack(std::size_t offset, std::size_t bytes, std::string_view checksum) const {
  if (bytes > ZSTD_compressBound(kLargestBundlePart)) damaged("a part is too large");
  const std::string frame = file_.read(offset, bytes);
  if (frame.size() != bytes) damaged("it is cut short");
  if (checksum_of(frame) != checksum) damaged("a checksum does not match");
  // An error or an unknown size is a huge value too.
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > kLargestBundlePart) damaged("a part is too large");
  std::string part(size, '\0');
  if (ZSTD_decompress(part.data(), size, frame.data(), frame.size()) != size) damaged("a part does not unpack");
  return part;
}

void BundleFile::damaged(std::string_view how) const {
  throw Error(ErrorKind::runtime, fmt::format("the bundle {} is damaged: {}", file_.path().string(), how));
}

PackedImage pack(const Source& source, const hardware::Target& target, Version compiler, std::string_view image) {
  const SourceHasher& hasher = SourceHasher::embedded();
  const std::vector<std::string> includes = includes_of(source.text);
  const std::string frame = compressed(image);
  return {{.source_hash = hasher.of(source),
           .target = target,
           .compiler = compiler,
           .includes = includes,
           .headers_hash = hasher.of_headers(includes),
           .packed_bytes = frame.size(),
           .checksum = checksum_of(frame),
           .fingerprint = compiler == Toolchain::installed().nvrtc ? compiler_fingerprint(target) : ""},
          frame};
}

void check_bundle_destination(const fs::path& path) {
  if (std::error_code ignored; fs::exists(path, ignored)) {
    const InputFile existing(path);
    if (existing.size() > 0 && existing.read(0, kMagic.size()) != kMagic) {
      throw Error(ErrorKind::bad_value,
                  fmt::format("{} exists and is not a warpfit bundle; remove it, or name another file", path.string()));
    }
  }
  check_replaceable(path);
}

std::size_t write_bundle(const fs::path& path, std::vector<PackedImage> images) {
  check_bundle_destination(path);
  if (images.size() > kMostBundledImages) {
    throw Error(ErrorKind::bad_value,
                fmt::format("a bundle of {} images; expected at most {}", images.size(), kMostBundledImages));
  }
  std::ranges::sort(images, {}, [](const PackedImage& it) {
    return std::tie(it.entry.target.name, it.entry.source_hash, it.entry.checksum);
  });
  Json listed = Json::array();
  for (const PackedImage& image : images) listed.push_back(json_of(image.entry));
  const std::string index = compressed(Json{{"warpfit", WARPFIT_VERSION}, {"images", listed}}.dump());
  std::string bytes = fmt::format("{}{} {} {}\n{}", kMagic, kBundleVersion, index.size(), checksum_of(index), index);
  for (const PackedImage& image : images) bytes += image.frame;
  replace_file(path, bytes);
  return bytes.size();
}

}  // namespace warpfit::jit
