#include "inspect/elf.hpp"

#include <algorithm>

namespace warpfit::inspecting {
namespace {

constexpr Elf64_Word kCudaInfo = SHT_LOPROC;
constexpr Elf64_Word kCudaInitialisedData = SHT_LOPROC + 0x8;
constexpr Elf64_Word kCudaCompatibility = SHT_LOPROC + 0x86;

bool is_read(Elf64_Word type) {
  return type == SHT_PROGBITS || type == SHT_SYMTAB || type == SHT_STRTAB || type == SHT_NOTE || type == kCudaInfo ||
         type == kCudaInitialisedData || type == kCudaCompatibility;
}

/// Honest sections and names share bytes too, but not many times over.
Budget overlap_budget(Bytes file) { return {8 * file.size(), "damaged: its ELF sections or names overlap"}; }

std::string_view name_at(Bytes strings, std::uint64_t offset, Budget& budget) {
  const std::size_t end = strings.find('\0', offset);
  if (end == Bytes::npos) throw BadFile("damaged: an ELF name lies outside its table");
  budget.spend(end - offset);
  return strings.substr(offset, end - offset);
}

}  // namespace

bool is_elf(Bytes bytes) { return bytes.starts_with(ELFMAG "\2\1"); }

Elf::Elf(Bytes bytes) : header_(read<Elf64_Ehdr>(bytes, 0, "the ELF header")), extent_(bytes) {
  constexpr const char* kTable = "the ELF section table";
  if (!is_elf(bytes)) throw BadFile("damaged: a cubin is not a 64-bit ELF file");
  if (header_.e_shoff == 0) return;
  if (header_.e_shentsize != sizeof(Elf64_Shdr)) throw BadFile("damaged: its ELF section headers have the wrong size");
  // Numbers too large for the file header are kept in the first section's.
  const auto first = read<Elf64_Shdr>(bytes, header_.e_shoff, kTable);
  const std::uint64_t count =
      std::min<std::uint64_t>(header_.e_shnum != 0 ? header_.e_shnum : first.sh_size, UINT32_MAX);
  const std::uint64_t names = header_.e_shstrndx != SHN_XINDEX ? header_.e_shstrndx : first.sh_link;
  const Bytes table = slice(bytes, header_.e_shoff, count * sizeof(Elf64_Shdr), kTable);

  Budget budget = overlap_budget(bytes);
  std::uint64_t end = header_.e_shoff + table.size();
  sections_.resize(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    Section& section = sections_[index];
    section.header = read<Elf64_Shdr>(table, index * sizeof(Elf64_Shdr), kTable);
    if (!is_read(section.header.sh_type) || section.header.sh_size == 0) continue;
    section.data = slice(bytes, section.header.sh_offset, section.header.sh_size, "an ELF section");
    budget.spend(section.data.size());
    end = std::max(end, section.header.sh_offset + section.header.sh_size);
  }
  extent_ = bytes.substr(0, end);
  if (names == SHN_UNDEF) return;
  if (names >= count) throw BadFile("damaged: its ELF section names are missing");
  for (Section& section : sections_) section.name = name_at(sections_[names].data, section.header.sh_name, budget);
}

Bytes Elf::data_of(std::string_view section) const {
  const auto found = std::ranges::find(sections_, section, &Section::name);
  return found == sections_.end() ? Bytes() : found->data;
}

std::vector<Symbol> Elf::symbols() const {
  const auto table = std::ranges::find(sections_, Elf64_Word{SHT_SYMTAB},
                                       [](const Section& section) { return section.header.sh_type; });
  if (table == sections_.end()) return {};
  if (table->header.sh_link >= sections_.size()) throw BadFile("damaged: its ELF symbol names are missing");
  Budget budget = overlap_budget(extent_);
  std::vector<Symbol> symbols(table->data.size() / sizeof(Elf64_Sym));
  for (std::size_t index = 0; index < symbols.size(); ++index) {
    const auto entry = read<Elf64_Sym>(table->data, index * sizeof(Elf64_Sym), "a symbol");
    symbols[index] = {name_at(sections_[table->header.sh_link].data, entry.st_name, budget), entry};
  }
  return symbols;
}

}  // namespace warpfit::inspecting
