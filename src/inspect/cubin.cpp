#include "inspect/cubin.hpp"

#include <cstddef>
#include <unordered_map>

#include "inspect/stub.hpp"

namespace warpfit::inspecting {
namespace {

using hardware::BinaryTarget;
using hardware::Reach;

constexpr unsigned char kFirstAbiWithNotes = 8;
constexpr unsigned char kKernelMark = 0x10;  // In st_other.
constexpr std::uint8_t kSpecificAttribute = 0x09;
constexpr std::uint8_t kExternsAttribute = 0x0f;

bool has_notes(const Elf& cubin) { return cubin.header().e_ident[EI_ABIVERSION] >= kFirstAbiWithNotes; }

/// The value of an attribute in `.nv.compat` or `.nv.info.*`; empty if it is absent.
Bytes attribute(Bytes records, std::uint8_t wanted) {
  struct Record {
    std::uint8_t format;
    std::uint8_t attribute;
    std::uint16_t value;
  };
  constexpr std::uint8_t kValueIsLength = 4;
  for (std::size_t offset = 0; offset + sizeof(Record) <= records.size();) {
    const auto record = read<Record>(records, offset, "an attribute");
    const bool follows = record.format == kValueIsLength;
    const Bytes value = follows ? slice(records, offset + sizeof record, record.value, "a cubin attribute")
                                : records.substr(offset + offsetof(Record, value), sizeof record.value);
    if (record.attribute == wanted) return value;
    offset += sizeof record + (follows ? value.size() : 0);
  }
  return {};
}

BinaryTarget target_of(const Elf& cubin) {
  const Elf64_Word flags = cubin.header().e_flags;
  BinaryTarget target{.number = (has_notes(cubin) ? flags >> 8 : flags) & 0xff};
  if (!hardware::has_suffixes(target)) return target;
  if ((flags & (has_notes(cubin) ? 0x8 : 0x800)) != 0 ||
      attribute(cubin.data_of(".nv.compat"), kSpecificAttribute).starts_with('\1')) {
    target.reach = Reach::specific;
  }
  // Only the assembler's recorded command line tells a family target from a plain one.
  const BinaryTarget family{.number = target.number, .reach = Reach::family};
  if (contains(cubin.data_of(".note.nv.tkinfo"), "-arch " + family.name())) return family;
  return target;
}

std::optional<Version> toolkit_of(const Elf& cubin) {
  constexpr std::size_t kOffsetInNote = 28;
  unsigned tenths = cubin.header().e_version;
  if (const Bytes note = cubin.data_of(".note.nv.cuinfo"); note.size() >= kOffsetInNote + 2) {
    tenths = read<std::uint16_t>(note, kOffsetInNote, "a note");
  }
  if (tenths <= EV_CURRENT || tenths > 999) return std::nullopt;
  return Version{static_cast<int>(tenths / 10), static_cast<int>(tenths % 10)};
}

/// The low 9 bits of the instructions that change the flow of control.
enum class Opcode : std::uint16_t {
  call_absolute = 0x143,
  call_relative = 0x144,
  branch = 0x147,
  branch_indirect = 0x149,
  jump = 0x14a,
  jump_indirect = 0x14c,
  exit = 0x14d,
  trap = 0x15c,
};

/// What machine code does before its first choice, and whether it can trap.
struct Flow {
  std::size_t certain_calls = 0;
  bool certain_trap = false;
  bool traps = false;
  bool chooses = false;
};

Flow flow_of(Bytes code, bool find_every_trap) {
  constexpr std::size_t kInstructionBytes = 16;
  constexpr int kAlways = 7;
  Flow flow;
  bool certain = true;
  for (std::size_t at = 0; at + kInstructionBytes <= code.size() && (certain || find_every_trap);
       at += kInstructionBytes) {
    const auto low = read<std::uint16_t>(code, at, "an instruction");
    const bool always = low >> 12 == kAlways;
    const auto opcode = static_cast<Opcode>(low & 0x1ff);
    flow.traps |= opcode == Opcode::trap;
    if (!certain) continue;
    switch (opcode) {
      case Opcode::call_absolute:
        flow.certain_calls += always ? 1 : 0;
        flow.chooses = !always;
        certain = always;
        break;
      case Opcode::trap:
        flow.certain_trap = always;
        [[fallthrough]];
      case Opcode::exit:
        flow.chooses = !always;
        certain = false;
        break;
      case Opcode::call_relative:
      case Opcode::branch:
      case Opcode::branch_indirect:
      case Opcode::jump:
      case Opcode::jump_indirect:
        flow.chooses = true;
        certain = false;
        break;
    }
  }
  return flow;
}

struct KernelSections {
  Bytes code;
  Bytes info;
};

Signs signs_of(const KernelSections& kernel, const std::vector<Symbol>& symbols, bool calls_only_externs) {
  Signs signs;
  const Bytes externs = attribute(kernel.info, kExternsAttribute);
  const std::size_t count = externs.size() / sizeof(std::uint32_t);
  for (std::size_t at = 0; at < count; ++at) {
    const auto index = read<std::uint32_t>(externs, at * sizeof(std::uint32_t), "a symbol's number");
    if (index >= symbols.size()) continue;
    signs.asserts |= symbols[index].name == "__assertfail";
    signs.prints |= symbols[index].name == "vprintf";
  }
  const Flow flow = flow_of(kernel.code, signs.prints);
  signs.traps = flow.traps;
  signs.unconditional = flow.certain_trap || (calls_only_externs && !flow.chooses && flow.certain_calls >= count);
  // A trap that lies after the exit belongs to a routine that is never called.
  if (signs.unconditional) signs.traps = flow.certain_trap;
  return signs;
}

std::unordered_map<std::string_view, KernelSections> sections_by_function(const Elf& cubin) {
  constexpr std::string_view kCode = ".text.";
  constexpr std::string_view kInfo = ".nv.info.";
  std::unordered_map<std::string_view, KernelSections> functions;
  for (const Section& section : cubin.sections()) {
    if (section.name.starts_with(kCode)) functions[section.name.substr(kCode.size())].code = section.data;
    if (section.name.starts_with(kInfo)) functions[section.name.substr(kInfo.size())].info = section.data;
  }
  return functions;
}

}  // namespace

bool is_cubin(Bytes bytes) {
  return is_elf(bytes) && bytes.size() >= sizeof(Elf64_Ehdr) &&
         read<Elf64_Half>(bytes, offsetof(Elf64_Ehdr, e_machine), "the ELF header") == EM_CUDA;
}

Image cubin_image(const Elf& cubin) {
  if (cubin.sections().empty()) throw BadFile("damaged: a cubin has no sections");
  return {.target = target_of(cubin), .stored = cubin.extent(), .size = cubin.extent().size()};
}

Contents read_cubin(const Elf& cubin) {
  const std::vector<Symbol> symbols = cubin.symbols();
  auto functions = sections_by_function(cubin);
  std::vector<std::pair<std::string_view, KernelSections>> kernels;
  std::vector<Kernel> device_functions;
  for (const auto& [name, entry] : symbols) {
    if (ELF64_ST_TYPE(entry.st_info) != STT_FUNC || entry.st_shndx == SHN_UNDEF) continue;
    const auto function = functions.extract(name);
    if (!function) continue;
    if ((entry.st_other & kKernelMark) != 0) {
      kernels.emplace_back(name, function.mapped());
    } else {
      device_functions.push_back({std::string(name)});
    }
  }
  if (kernels.empty()) return {toolkit_of(cubin), device_functions};
  const bool is_readable = hardware::has_wide_instructions(target_of(cubin));
  std::vector<Function> examined;
  examined.reserve(kernels.size());
  for (const auto& [name, sections] : kernels) {
    examined.push_back({name, is_readable ? signs_of(sections, symbols, device_functions.empty()) : Signs{}});
  }
  return {toolkit_of(cubin), mark_stubs(examined, has_stub_message(cubin.data_of(".nv.global.init")))};
}

}  // namespace warpfit::inspecting
