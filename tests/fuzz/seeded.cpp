// A short, repeatable run of the fuzz target that needs no clang: warpfit_fuzz ROUNDS SEED_FILE...
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <string>

#include "inspect/file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace {

constexpr std::size_t kRoom = std::size_t{1} << 20;

void mutate(std::string& bytes, std::mt19937_64& random) {
  const std::array<std::uint64_t, 8> edges{0, 1, 0xff, 0xffff, INT32_MAX, UINT32_MAX, UINT64_MAX, bytes.size()};
  const std::size_t at = random() % bytes.size();
  const auto kind = random() % 8;
  if (kind == 0) {
    bytes.resize(at + 1);
  } else if (kind < 4) {
    bytes[at] = static_cast<char>(random());
  } else {
    const std::size_t width = std::size_t{2} << (random() % 3);
    const std::size_t start = at / width * width;
    std::memcpy(&bytes[start], &edges.at(random() % edges.size()), std::min(width, bytes.size() - start));
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that escapes is a finding.
int main(int argc, char** argv) {
  if (argc < 3) return 2;
  // Each input ends where unreadable memory starts, so that a read past it is a crash.
  auto* room = static_cast<std::uint8_t*>(mmap(nullptr, 2 * kRoom, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mprotect(room, kRoom, PROT_READ | PROT_WRITE) != 0) return 2;
  std::mt19937_64 random(1);
  std::size_t inputs = 0;
  for (const char* path : std::span(argv + 2, argv + argc)) {
    warpfit::inspecting::File seed(path);
    for (int round = std::stoi(argv[1]); round > 0; --round, ++inputs) {
      std::string bytes(seed.contents().substr(0, kRoom));
      for (auto changes = 1 + random() % 8; changes > 0; --changes) mutate(bytes, random);
      std::uint8_t* start = room + kRoom - bytes.size();
      std::ranges::copy(bytes, start);
      LLVMFuzzerTestOneInput(start, bytes.size());
    }
  }
  fmt::print("{} inputs\n", inputs);
}
