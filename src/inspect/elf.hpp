#pragma once

#include <elf.h>

#include <vector>

#include "inspect/bytes.hpp"

// Not libelf: distributions build its static library for programs only, and the wheel may need no other file.
namespace warpfit::inspecting {

struct Section {
  std::string_view name;
  Elf64_Shdr header;
  Bytes data;  ///< Empty for the types that take no room in the file, and for those that we do not read.
};

struct Symbol {
  std::string_view name;
  Elf64_Sym entry;
};

/// Whether these start a little-endian 64-bit ELF file, as all of CUDA's platforms use.
[[nodiscard]] bool is_elf(Bytes bytes);

/// A view of an ELF file whose sections have been checked to lie inside it.
class Elf {
 public:
  explicit Elf(Bytes bytes);

  [[nodiscard]] const Elf64_Ehdr& header() const { return header_; }
  [[nodiscard]] const std::vector<Section>& sections() const { return sections_; }
  /// Empty if there is no such section.
  [[nodiscard]] Bytes data_of(std::string_view section) const;
  [[nodiscard]] std::vector<Symbol> symbols() const;
  /// Up to the end of the last section or of their table.
  [[nodiscard]] Bytes extent() const { return extent_; }

 private:
  Elf64_Ehdr header_;
  std::vector<Section> sections_;
  Bytes extent_;
};

}  // namespace warpfit::inspecting
