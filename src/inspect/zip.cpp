#include <minizip/unzip.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "inspect/archives.hpp"
#include "inspect/file.hpp"

namespace warpfit::inspecting {
namespace {

constexpr std::size_t kMostInMemory = std::size_t{32} << 20;

/// Bytes in memory, as the stream that minizip reads.
struct Stream {
  Bytes bytes;
  std::uint64_t position = 0;
  std::uint64_t bytes_read = 0;

  static Stream& of(voidpf opaque) { return *static_cast<Stream*>(opaque); }

  zlib_filefunc64_def functions() {
    return {.zopen64_file = [](voidpf self, const void*, int) { return self; },
            .zread_file = [](voidpf self, voidpf, void* out, uLong size) -> uLong {
              Stream& stream = of(self);
              const std::size_t count = stream.bytes.copy(static_cast<char*>(out), size, stream.position);
              stream.position += count;
              stream.bytes_read += count;
              return count;
            },
            .ztell64_file = [](voidpf self, voidpf) -> ZPOS64_T { return of(self).position; },
            .zseek64_file = [](voidpf self, voidpf, ZPOS64_T offset, int origin) -> long {
              Stream& stream = of(self);
              if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += stream.position;
              if (origin == ZLIB_FILEFUNC_SEEK_END) offset += stream.bytes.size();
              if (offset > stream.bytes.size()) return -1;
              stream.position = offset;
              return 0;
            },
            .zclose_file = [](voidpf, voidpf) { return 0; },
            .zerror_file = [](voidpf, voidpf) { return 0; },
            .opaque = this};
  }
};

/// The member that the archive's cursor is on.
class Member {
 public:
  explicit Member(unzFile zip) : zip_(zip) {
    check(unzGetCurrentFileInfo64(zip, &info_, nullptr, 0, nullptr, 0, nullptr, 0), "has a broken directory entry");
    name_.resize(info_.size_filename);
    check(unzGetCurrentFileInfo64(zip, nullptr, name_.data(), name_.size(), nullptr, 0, nullptr, 0), "has no name");
    const bool is_encrypted = (info_.flag & 1) != 0;
    if (is_encrypted || (info_.compression_method != 0 && info_.compression_method != Z_DEFLATED)) {
      throw BadFile("its member " + name_ + " is encrypted, or compressed by another method than deflate");
    }
    check(unzOpenCurrentFile(zip), "has a broken header");
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return info_.uncompressed_size; }
  [[nodiscard]] std::uint64_t left() const { return size() - done_; }

  /// Appends the next bytes, up to `most`.
  void read(std::string& out, std::size_t most) {
    const auto count = static_cast<unsigned>(std::min<std::uint64_t>(most, left()));
    if (count == 0) return;
    out.resize(out.size() + count);
    const int got = unzReadCurrentFile(zip_, &out[out.size() - count], count);
    check(std::cmp_equal(got, count) ? UNZ_OK : UNZ_ERRNO, "does not expand to the size that it claims");
    done_ += count;
    if (left() == 0) check(unzCloseCurrentFile(zip_), "fails its checksum");
  }

 private:
  void check(int status, const char* problem) const {
    if (status != UNZ_OK) throw BadFile("truncated or damaged: its member " + name_ + " " + problem);
  }

  unzFile zip_;
  unz_file_info64 info_{};
  std::string name_;
  std::uint64_t done_ = 0;
};

void visit_member(Member member, Budget& expansion, const MemberFilter& is_wanted, const MemberVisitor& visit) {
  std::string bytes;
  member.read(bytes, kStartBytes);
  if (!is_wanted(member.name(), bytes)) return;
  expansion.spend(member.size());
  if (member.size() <= kMostInMemory) {
    member.read(bytes, kMostInMemory);
    visit(member.name(), bytes);
    return;
  }
  File unpacked;
  while (member.left() > 0) {
    member.read(bytes, std::size_t{1} << 20);
    unpacked.append(bytes);
    bytes.clear();
  }
  visit(member.name(), unpacked.contents());
}

}  // namespace

void visit_zip(Bytes archive, Budget& expansion, const MemberFilter& is_wanted, const MemberVisitor& visit) {
  constexpr const char* kBroken = "truncated or damaged: the zip archive's directory cannot be read";
  Stream stream{archive};
  zlib_filefunc64_def functions = stream.functions();
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen2_64("", &functions), unzClose);
  unz_global_info64 directory{};
  if (!zip || unzGetGlobalInfo64(zip.get(), &directory) != UNZ_OK) throw BadFile(kBroken);
  // Entries that share their data would have it read over and over.
  Budget reading(8 * archive.size() + 8 * kStartBytes, "damaged: the zip archive's members overlap");
  for (ZPOS64_T index = 0; index < directory.number_entry; ++index) {
    if ((index == 0 ? unzGoToFirstFile(zip.get()) : unzGoToNextFile(zip.get())) != UNZ_OK) throw BadFile(kBroken);
    const std::uint64_t before = stream.bytes_read;
    visit_member(Member(zip.get()), expansion, is_wanted, visit);
    reading.spend(stream.bytes_read - before);
  }
}

}  // namespace warpfit::inspecting
