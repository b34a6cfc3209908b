#include <ar.h>
#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <new>

#include "inspect/archives.hpp"

namespace warpfit::inspecting {

void visit_static_archive(Bytes archive, const MemberVisitor& visit) {
  const std::unique_ptr<struct archive, decltype(&archive_read_free)> reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  const auto check = [&](int status) {
    if (status == ARCHIVE_OK) return;
    const char* reason = archive_error_string(reader.get());
    throw BadFile(std::string("truncated or damaged static archive: ") +
                  (reason != nullptr ? reason : "a header is cut short"));
  };
  check(archive_read_support_format_ar(reader.get()));
  check(archive_read_open_memory(reader.get(), archive.data(), archive.size()));
  const auto position = [&] { return static_cast<std::uint64_t>(archive_filter_bytes(reader.get(), 0)); };
  archive_entry* entry = nullptr;
  // libarchive takes a header that is cut short for the archive's end.
  for (std::uint64_t end = SARMAG; end + 1 < archive.size();) {
    check(archive_read_next_header(reader.get(), &entry));
    // Members are stored whole, so they are read where they lie.
    const Bytes member = slice(archive, position(), static_cast<std::uint64_t>(archive_entry_size(entry)), "a member");
    end = position() + member.size();
    const char* name = archive_entry_pathname(entry);
    visit(name != nullptr ? name : "", member);
  }
}

}  // namespace warpfit::inspecting
