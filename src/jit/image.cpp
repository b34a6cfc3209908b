#include "jit/image.hpp"

#include <fmt/format.h>

#include <vector>

#include "hardware/once.hpp"
#include "jit/digest.hpp"
#include "jit/disk_cache.hpp"
#include "jit/embedded.hpp"
#include "jit/nvrtc.hpp"
#include "jit/ptx_check.hpp"
#include "warpfit/error.hpp"

namespace warpfit::jit {

std::string image_key(const Source& source, std::span<const Header> headers, std::string_view fingerprint) {
  const std::string header_count = std::to_string(headers.size());
  std::vector<std::string_view> parts{fingerprint, source.entry, source.text, header_count};
  for (const Header& header : headers) parts.insert(parts.end(), {header.name, header.text});
  // A hit skips the check of these, so they must be the ones that were checked.
  parts.insert(parts.end(), source.instructions.begin(), source.instructions.end());
  return digest(parts);
}

Compilation compile(const Source& source, const hardware::Target& target) {
  Compilation compiled = run_nvrtc(source, target, embedded_headers());
  if (!has_entry(compiled.ptx, source.entry)) {
    throw Error(ErrorKind::runtime, fmt::format("the source has no extern \"C\" kernel named {}", source.entry));
  }
  return compiled;
}

std::shared_ptr<const std::string> image_for(const Source& source, const hardware::Target& target) {
  static auto& images = *new hardware::OncePerKey<std::string, std::shared_ptr<const std::string>>;
  const std::string key = image_key(source, embedded_headers(), compiler_fingerprint(target));
  return images.get(key, [&] {
    const DiskCache disk;
    std::optional<std::string> image = disk.read(key);
    if (!image) {
      image = compile(source, target).image;
      disk.write(key, *image);
    }
    return std::make_shared<const std::string>(*std::move(image));
  });
}

}  // namespace warpfit::jit
