#pragma once

#include <memory>

#include "inspect/image.hpp"

struct ZSTD_DCtx_s;

namespace warpfit::inspecting {

/// Expands images and reads them, reusing its memory. Each thread needs its own.
class ImageReader {
 public:
  explicit ImageReader(Budget& expansion);

  [[nodiscard]] Contents read(const Image& image);

 private:
  [[nodiscard]] Bytes expand(const Image& image);

  Budget* expansion_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
  std::unique_ptr<char[]> buffer_;
  std::uint64_t capacity_ = 0;
};

}  // namespace warpfit::inspecting
