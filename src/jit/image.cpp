#include "jit/image.hpp"

#include <fmt/format.h>

#include <array>

#include "hardware/once.hpp"
#include "jit/digest.hpp"
#include "jit/disk_cache.hpp"
#include "jit/embedded.hpp"
#include "jit/nvrtc.hpp"
#include "jit/ptx_check.hpp"
#include "jit/source_hash.hpp"
#include "warpfit/error.hpp"

namespace warpfit::jit {

std::string image_key(const Source& source, const hardware::Target& target) {
  return digest(std::array<std::string_view, 2>{compiler_fingerprint(target), SourceHasher::embedded().of(source)});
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
  const std::string key = image_key(source, target);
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
