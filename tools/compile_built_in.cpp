// Compiles the built-in kernels into a C++ file that defines jit::built_in_images().
// Usage: compile_built_in ROOT OUTPUT DEPFILE FILE.cu...
#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "hardware/target.hpp"
#include "jit/nvrtc.hpp"

namespace {

namespace fs = std::filesystem;
namespace hardware = warpfit::hardware;
namespace jit = warpfit::jit;

/// Text by include name.
using Headers = std::map<std::string, std::string>;

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) throw std::runtime_error("cannot read " + path.string());
  return text.str();
}

void write_file(const fs::path& path, std::string_view text) {
  if (!(std::ofstream(path) << text << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

/// Only the headers in use, so that editing the others does not rebuild these kernels.
// NOLINTNEXTLINE(misc-no-recursion): each header is visited once.
void add_includes(const fs::path& root, const std::string& text, Headers& headers) {
  constexpr std::string_view kInclude = "#include \"";
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(kInclude)) continue;
    const std::string name = line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size());
    if (!headers.contains(name)) add_includes(root, headers[name] = read_file(root / name), headers);
  }
}

struct Image {
  std::string file;
  hardware::Target target;
  std::string bytes;
};

Image build(jit::Source source, const hardware::Target& target, const Headers& headers) {
  using warpfit::Feature;
  for (const auto& [feature, macro] : {std::pair{Feature::dependent_launch, "WARPFIT_DEPENDENT_LAUNCH"},
                                       {Feature::fp8_convert, "WARPFIT_FP8_CONVERT"},
                                       {Feature::bf16_tensor_cores, "WARPFIT_BF16_CONVERT"}}) {
    if (hardware::portable_features(target).has(feature)) {
      source.text.insert(0, fmt::format("#define {}\n#line 1\n", macro));
    }
  }
  std::vector<jit::Header> views;
  for (const auto& [name, text] : headers) views.push_back({name.c_str(), text.c_str()});
  Image image{source.entry, target, jit::run_nvrtc(source, target, views).image};
  if (target.is_ptx()) image.target = hardware::make_portable(image.bytes);
  return image;
}

std::string source_defining(const std::vector<Image>& images, warpfit::Version compiler) {
  std::string arrays;
  std::string rows;
  for (std::size_t i = 0; i < images.size(); ++i) {
    arrays += fmt::format("alignas(16) static const char kImage{}[] = \"", i);
    for (const char byte : images[i].bytes) arrays += fmt::format("\\{:o}", static_cast<unsigned char>(byte));
    arrays += "\";\n";
    rows += fmt::format("    {{\"{}\", \"{}\", {{kImage{}, {}}}}},\n", images[i].file, images[i].target.name, i,
                        images[i].bytes.size());
  }
  return fmt::format(R"(#include <array>
#include "jit/embedded.hpp"
namespace warpfit::jit {{
{}
std::span<const BuiltInImage> built_in_images() {{
  static constexpr std::array<BuiltInImage, {}> kImages{{{{
{}  }}}};
  return kImages;
}}
Version built_in_compiler() {{ return {{{}, {}}}; }}
}}
)",
                     arrays, images.size(), rows, compiler.major, compiler.minor);
}

/// As Make reads it.
std::string escaped(const fs::path& path) {
  std::string text;
  for (const char c : path.string()) text += c == ' ' || c == '#' ? std::string{'\\', c} : std::string{c};
  return text;
}

void run(const fs::path& root, const fs::path& output, const fs::path& depfile, std::span<const fs::path> files) {
  const auto& installed = jit::installed_compiler();
  if (const auto* refusal = std::get_if<hardware::Refusal>(&installed)) throw std::runtime_error(refusal->reason);
  const warpfit::Version compiler = std::get<jit::Compiler>(installed).version;

  Headers headers;
  std::vector<Image> images;
  for (const fs::path& file : files) {
    const jit::Source source{.entry = file.stem(), .text = read_file(file)};
    add_includes(root, source.text, headers);
    std::vector<std::future<Image>> jobs;
    for (const hardware::Target& target : hardware::portable_targets(compiler)) {
      jobs.push_back(std::async(std::launch::async, [&, target] { return build(source, target, headers); }));
    }
    for (std::future<Image>& job : jobs) images.push_back(job.get());
  }
  std::string rule = escaped(output) + ":";
  for (const auto& header : headers) rule.append(" ").append(escaped(root / header.first));
  write_file(depfile, rule + "\n");
  write_file(output, source_defining(images, compiler));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<fs::path> paths(argv + 1, argv + argc);
    if (paths.size() < 3) throw std::runtime_error("usage: compile_built_in ROOT OUTPUT DEPFILE FILE.cu...");
    run(paths[0], paths[1], paths[2], std::span(paths).subspan(3));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
