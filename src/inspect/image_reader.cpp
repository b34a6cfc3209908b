#include "inspect/image_reader.hpp"

#include <fmt/format.h>
#include <lz4.h>
#include <zstd.h>

#include <new>

#include "inspect/cubin.hpp"
#include "inspect/ptx.hpp"

namespace warpfit::inspecting {
namespace {

constexpr std::uint64_t kLargestImage = std::uint64_t{1} << 30;

}  // namespace

ImageReader::ImageReader(Budget& expansion) : expansion_(&expansion), zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!zstd_) throw std::bad_alloc();
}

Contents ImageReader::read(const Image& image) {
  if (image.target.form == hardware::CodeForm::lto) return {};
  const Bytes code = expand(image);
  return image.target.form == hardware::CodeForm::ptx ? read_ptx(code) : read_cubin(Elf(code));
}

Bytes ImageReader::expand(const Image& image) {
  if (image.compression == Compression::none) return image.stored;
  if (image.size > kLargestImage || image.stored.size() > kLargestImage) {
    throw BadFile(
        fmt::format("its {} image claims {} bytes, over the limit of 1 GiB", image.target.name(), image.size));
  }
  expansion_->spend(image.size);
  if (image.size > capacity_ || !buffer_) {
    buffer_ = std::make_unique_for_overwrite<char[]>(image.size);
    capacity_ = image.size;
  }
  const Bytes stored = image.stored;
  const std::size_t size =
      image.compression == Compression::zstd
          ? ZSTD_decompressDCtx(zstd_.get(), buffer_.get(), image.size, stored.data(), stored.size())
          : static_cast<std::size_t>(LZ4_decompress_safe(stored.data(), buffer_.get(), static_cast<int>(stored.size()),
                                                         static_cast<int>(image.size)));
  if (size != image.size) {
    throw BadFile(fmt::format("damaged: its {} image does not expand to the {} bytes that it claims",
                              image.target.name(), image.size));
  }
  return {buffer_.get(), size};
}

}  // namespace warpfit::inspecting
