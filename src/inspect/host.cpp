#include "inspect/host.hpp"

#include <algorithm>
#include <iterator>

#include "inspect/cubin.hpp"
#include "inspect/fatbin.hpp"

namespace warpfit::inspecting {
namespace {

constexpr std::string_view kLinked = ".nv_fatbin";
constexpr std::string_view kRelocatable = "__nv_relfatbin";

constexpr std::size_t kAlignment = sizeof(std::uint32_t);

/// The next aligned offset at which a fatbin or an ELF file may start, or the size.
std::size_t find_candidate(Bytes data, std::size_t from) {
  // A block's loop has no branch, so that it is vectorised: libraries hold hundreds of megabytes of data.
  constexpr std::size_t kBlock = 64;
  const auto fatbin = read<std::uint32_t>(kFatbinStart, 0, "a magic number");
  const auto elf = read<std::uint32_t>(ELFMAG, 0, "a magic number");
  const auto matches = [&, words = data.data()](std::size_t index) {
    std::uint32_t word = 0;
    std::memcpy(&word, words + index * kAlignment, sizeof word);
    return static_cast<unsigned>(word == fatbin) | static_cast<unsigned>(word == elf);
  };
  const std::size_t count = data.size() / kAlignment;
  std::size_t at = (from + kAlignment - 1) / kAlignment;
  for (; at + kBlock <= count; at += kBlock) {
    unsigned found = 0;
    for (std::size_t index = 0; index < kBlock; ++index) found |= matches(at + index);
    if (found != 0) break;
  }
  while (at < count && matches(at) == 0) ++at;
  return at < count ? at * kAlignment : data.size();
}

/// Libraries also keep fatbins and cubins as plain data, and hand them to the driver themselves.
void add_embedded(Bytes data, std::vector<Module>& modules, Budget& false_starts) {
  for (std::size_t at = find_candidate(data, 0); at < data.size();) {
    Bytes rest = data.substr(at);
    try {
      Module module;
      if (rest.starts_with(kFatbinStart)) {
        module = take_fatbin(rest);
      } else if (is_cubin(rest)) {
        module.images.push_back(cubin_image(Elf(rest)));
        rest.remove_prefix(module.images.front().stored.size());
      }
      module.embedded = true;
      if (!module.images.empty()) modules.push_back(std::move(module));
    } catch (const BadFile&) {
      // Data may look like a header by chance, and compilers hold templates of them.
      false_starts.spend(1);
    }
    at = find_candidate(data, std::max(at + 1, data.size() - rest.size()));
  }
}

}  // namespace

std::vector<Module> modules_in_host_file(const Elf& file) {
  std::vector<Module> modules;
  Budget false_starts(256, "damaged: its data is over the limit of 256 broken fatbins and cubins");
  if (file.sections().empty()) add_embedded(file.extent(), modules, false_starts);
  // Linking leaves the relocatable code behind, and nothing loads it.
  const bool is_linked = file.header().e_type != ET_REL && !file.data_of(kLinked).empty();
  for (const auto& [name, header, data] : file.sections()) {
    if (name == kRelocatable && is_linked) continue;
    if (name == kLinked || name == kRelocatable) {
      std::ranges::move(read_fatbins(data), std::back_inserter(modules));
    } else if (header.sh_type == SHT_PROGBITS && (header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) == SHF_ALLOC) {
      add_embedded(data, modules, false_starts);
    }
  }
  return modules;
}

}  // namespace warpfit::inspecting
